#include "base/options.h"

#include <string.h>

enum {
    LARGEST_OPTIONS = 4096,
};

hr_status hr_options_read(void *ours, size_t size, const void *given, const char *type,
                          hr_error *err) {
    if (!given) return hr_fail(err, HR_INVALID, "the %s is NULL", type);
    size_t given_size = *(const size_t *)given;
    if (given_size < sizeof(size_t) || given_size > LARGEST_OPTIONS)
        return hr_fail(err, HR_INVALID, "struct_size is %zu; set it to sizeof(%s)", given_size,
                       type);
    for (size_t i = size; i < given_size; i++)
        if (((const char *)given)[i])
            return hr_fail(err, HR_INVALID, "the %s sets a member that headrace %s does not have",
                           type, hr_version());
    memset(ours, 0, size);
    memcpy(ours, given, given_size < size ? given_size : size);
    return HR_OK;
}
