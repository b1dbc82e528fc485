/* Makes the n-th allocation or system call of the library fail. */
#ifndef TESTS_FAULTS_H
#define TESTS_FAULTS_H

#include <stdbool.h>

typedef enum fault_kind {
    FAULT_NONE,
    FAULT_ALLOCATION,
    FAULT_SYSTEM_CALL,
    FAULT_NO_MEMFD, /* as under a seccomp filter, for every call */
} fault_kind;

typedef struct fault {
    fault_kind kind;
    long nth; /* from 1, counted in each process for itself */
    bool from_then_on;
    bool in_workers; /* in forked children, and not in the process that arms it */
} fault;

void arm_fault(fault wanted);

/* Returns whether the fault has struck. */
bool disarm_fault(void);

#endif
