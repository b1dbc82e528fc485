/* This is linked with a picture.c that is compiled as if neither library had been found. */
#include "support.h"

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

int main(void) {
    const struct CMUnitTest tests[] = {TEST(a_missing_codec_is_named_by_its_package)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
