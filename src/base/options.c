#include "base/options.h"

#include <inttypes.h>
#include <string.h>

enum {
    MAX_OPTIONS_SIZE = 4096,
};

hr_status hr_options_read(void *ours, size_t size, const void *given, const char *type,
                          hr_error *err) {
    if (!given) return hr_fail(err, HR_INVALID, "the %s is NULL", type);
    size_t given_size = *(const size_t *)given;
    if (given_size < sizeof(size_t) || given_size > MAX_OPTIONS_SIZE)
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

hr_status hr_check_range(const char *name, int64_t value, int64_t min, int64_t max, hr_error *err) {
    if (value >= min && value <= max) return HR_OK;
    return hr_fail(err, HR_INVALID, "%s is %" PRId64 ", and must be from %" PRId64 " to %" PRId64,
                   name, value, min, max);
}
