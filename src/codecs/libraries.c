#include "codecs/libraries.h"

#ifdef HR_HAVE_JPEG
#include <jconfig.h>
#endif
#ifdef HR_HAVE_PNG
#include <png.h>
#endif
#ifdef HR_HAVE_LIBDEFLATE
#include <libdeflate.h>
#elif defined(HR_HAVE_ZLIB)
#include <zlib.h>
#endif
#ifdef HR_HAVE_ZSTD
#include <zstd.h>
#endif
#ifdef HR_HAVE_BLOSC
#include <blosc.h>
#endif

#define QUOTED(tokens) #tokens
#define TEXT_OF(macro) QUOTED(macro)

hr_codec_libraries hr_libraries(void) {
    hr_codec_libraries built = {0};
#ifdef HR_HAVE_JPEG
    built.jpeg = "libjpeg-turbo " TEXT_OF(LIBJPEG_TURBO_VERSION);
#endif
#ifdef HR_HAVE_PNG
    built.png = "libpng " PNG_LIBPNG_VER_STRING;
#endif
#ifdef HR_HAVE_LIBDEFLATE
    built.inflate = "libdeflate " LIBDEFLATE_VERSION_STRING;
#elif defined(HR_HAVE_ZLIB)
    built.inflate = "zlib " ZLIB_VERSION;
#endif
#ifdef HR_HAVE_ZSTD
    built.zstd = "libzstd " ZSTD_VERSION_STRING;
#endif
#ifdef HR_HAVE_BLOSC
    built.blosc = "c-blosc " BLOSC_VERSION_STRING;
#endif
    return built;
}
