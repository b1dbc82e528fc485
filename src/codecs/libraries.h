/* Which optional libraries this build has. */
#ifndef HR_CODECS_LIBRARIES_H
#define HR_CODECS_LIBRARIES_H

/* Each is a name with the version that it was built against, or NULL. */
typedef struct hr_codec_libraries {
    const char *jpeg;
    const char *png;
    const char *inflate;
    const char *zstd;
    const char *blosc;
} hr_codec_libraries;

hr_codec_libraries hr_libraries(void);

#endif
