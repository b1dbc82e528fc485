/* Specialises a loop for elements of 1, 2, 4 or 8 bytes, so that one instruction moves each. */
#ifndef HR_BASE_BY_SIZE_H
#define HR_BASE_BY_SIZE_H

#define HR_ALWAYS_INLINE __attribute__((always_inline)) static inline

/* Calls an HR_ALWAYS_INLINE function with the given arguments, followed by `size` as a compile-time
 * constant. `size` must be 1, 2, 4 or 8. */
#define HR_BY_SIZE(size, function, ...)                                                            \
    ((size) == 4   ? function(__VA_ARGS__, 4)                                                      \
     : (size) == 8 ? function(__VA_ARGS__, 8)                                                      \
     : (size) == 2 ? function(__VA_ARGS__, 2)                                                      \
                   : function(__VA_ARGS__, 1))

#endif
