/* Images, for a host language: listing a folder, and what this build can decode. */
#ifndef HR_HOST_IMAGES_H
#define HR_HOST_IMAGES_H

#include <headrace/arrow_abi.h>

#include "images/recipe.h" /* for the host's own decoder, and its own samples */

#include <stdbool.h>

/* As hr_image_folder_read, but gives the paths of the metadata files in place of the classes. Calls
 * `must_stop` every 100 ms, and returns HR_INTERRUPTED if that returns true. */
hr_status hr_host_read_image_folder(const char *folder, bool (*must_stop)(void *context),
                                    void *context, struct ArrowArrayStream *out, char ***metadata,
                                    hr_error *err);

typedef struct hr_features {
    /* The name and version of each library, or NULL if the build does not have it. */
    const char *jpeg;
    const char *png;
    const char *inflate;
    const char *zstd;
    const char *blosc;
    const char *kernels; /* the instruction set in use: "AVX2" or "scalar" */
} hr_features;

hr_features hr_host_features(void);

#endif
