/* Loops over numbers of any size, in which each is moved by one instruction. */
#ifndef HR_BASE_BY_SIZE_H
#define HR_BASE_BY_SIZE_H

#define HR_ALWAYS_INLINE __attribute__((always_inline)) static inline

/* Calls an HR_ALWAYS_INLINE function with `size`, which is 1, 2, 4 or 8, as a constant that follows
 * the other arguments. */
#define HR_BY_SIZE(size, function, ...)                                                            \
    ((size) == 4   ? function(__VA_ARGS__, 4)                                                      \
     : (size) == 8 ? function(__VA_ARGS__, 8)                                                      \
     : (size) == 2 ? function(__VA_ARGS__, 2)                                                      \
                   : function(__VA_ARGS__, 1))

#endif
