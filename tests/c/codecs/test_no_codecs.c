/* This is linked with codecs that are compiled as if their libraries had not been found. */
#include "support.h"

#include "codecs/filters.h"
#include "codecs/picture.h"

#include <string.h>

static void a_missing_codec_is_named_by_its_package(void **state) {
    (void)state;
    static const char *const cases[][2] = {{"\xff\xd8\xff", "libjpeg-dev"},
                                           {"\x89PNG\r\n\x1a\n", "libpng-dev"}};
    for (size_t i = 0; i < 2; i++) {
        hr_picture picture = {(const uint8_t *)cases[i][0], strlen(cases[i][0]),
                              .options = &(hr_image_options){0}};
        hr_error err;
        assert_int_equal(hr_picture_measure(&picture, &err), HR_INVALID);
        expect_text(err.message, cases[i][1]);
    }
}

static void a_missing_compressor_is_named_by_its_package(void **state) {
    (void)state;
    hr_bytes bytes = {(char[16]){0}, 16, 16};
    hr_error err;
    assert_int_equal(hr_decompress(HR_ZSTD, &bytes, &bytes, &(hr_byte_span){0}, &err), HR_INVALID);
    expect_text(err.message, "libzstd-dev");
    assert_int_equal(hr_decompress(HR_BLOSC, &bytes, &bytes, &(hr_byte_span){0}, &err), HR_INVALID);
    expect_text(err.message, "libblosc-dev");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(a_missing_codec_is_named_by_its_package),
        TEST(a_missing_compressor_is_named_by_its_package),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
