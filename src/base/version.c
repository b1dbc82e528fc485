#include <headrace/status.h>

const char *hr_version(void) {
    return HR_VERSION;
}
