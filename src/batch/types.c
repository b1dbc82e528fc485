#include "batch/types.h"

const hr_type_info hr_types[HR_N_TYPES] = {
    [HR_INT8] = {"int8", "c", 1, 'i'},         [HR_UINT8] = {"uint8", "C", 1, 'u'},
    [HR_INT16] = {"int16", "s", 2, 'i'},       [HR_UINT16] = {"uint16", "S", 2, 'u'},
    [HR_INT32] = {"int32", "i", 4, 'i'},       [HR_UINT32] = {"uint32", "I", 4, 'u'},
    [HR_INT64] = {"int64", "l", 8, 'i'},       [HR_UINT64] = {"uint64", "L", 8, 'u'},
    [HR_FLOAT16] = {"float16", "e", 2, 'f'},   [HR_FLOAT32] = {"float32", "f", 4, 'f'},
    [HR_FLOAT64] = {"float64", "g", 8, 'f'},   [HR_BYTES] = {"bytes", "Z", 0, 'S'},
    [HR_UTF8] = {"text", "U", 0, 'S'},         [HR_BOOL] = {"bool", "b", 1, 'b'},
    [HR_BFLOAT16] = {"bfloat16", "S", 2, 'f'},
};
