#include "host/images.h"

#include "base/cpu.h"
#include "codecs/libraries.h"
#include "formats/image_folder.h"
#include "os/clock.h"

enum {
    ASK_EVERY_MS = 100,
};

typedef struct stop_check {
    bool (*must_stop)(void *context);
    void *context;
    int64_t asked_ms;
} stop_check;

static bool ask_if_due(void *context) {
    stop_check *self = context;
    if (hr_os_now_ms() - self->asked_ms < ASK_EVERY_MS) return false;
    bool must_stop = self->must_stop(self->context);
    self->asked_ms = hr_os_now_ms();
    return must_stop;
}

hr_status hr_host_read_image_folder(const char *folder, bool (*must_stop)(void *context),
                                    void *context, struct ArrowArrayStream *out, char ***metadata,
                                    hr_error *err) {
    stop_check check = {must_stop, context, hr_os_now_ms()};
    return hr_image_folder_read_until(folder, (hr_interruption){ask_if_due, &check}, out, metadata,
                                      err);
}

hr_features hr_host_features(void) {
    hr_codec_libraries built = hr_libraries();
    return (hr_features){built.jpeg, built.png,   built.inflate,
                         built.zstd, built.blosc, hr_cpu_has_avx2() ? "AVX2" : "scalar"};
}
