#include "os/share.h"

#include "os/cgroup.h"

#include <glob.h>
#include <limits.h>
#include <math.h>
#include <sched.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    MAX_CPUS = 8192, /* Linux's limit; sched_getaffinity refuses a mask that is too small */
    MAX_RANKS = 1 << 20,
};

static const double AMPLE_BYTES = 8.0 * (1 << 30);

static int smaller(int a, int b) {
    return a < b ? a : b;
}

/* Returns -1 unless the variable is set to a number that is not negative. */
static int number_in(const char *variable) {
    const char *text = getenv(variable);
    if (!text || !text[0]) return -1;
    char *rest;
    long number = strtol(text, &rest, 10);
    return !rest[0] && number >= 0 && number <= MAX_RANKS ? (int)number : -1;
}

/* "4(x2),3" means that two nodes have 4 tasks each, and the third has 3. Slurm's other counts are
 * also set in a batch script, which is a single process until it calls srun. */
static int slurm_ranks(void) {
    const char *list = getenv("SLURM_STEP_TASKS_PER_NODE");
    long node = number_in("SLURM_NODEID");
    for (char *rest; list; list = rest[0] == ',' ? rest + 1 : NULL) {
        long tasks = strtol(list, &rest, 10);
        long nodes = strncmp(rest, "(x", 2) == 0 ? strtol(rest + 2, &rest, 10) : 1;
        if (tasks < 1 || tasks > MAX_RANKS || nodes < 1) return 0;
        if (node < nodes) return (int)tasks;
        node -= nodes;
        rest += rest[0] == ')';
    }
    return 0;
}

static int mpi_ranks(void) {
    static const char *const variables[] = {
        "OMPI_COMM_WORLD_LOCAL_SIZE",
        "MPI_LOCALNRANKS", /* MPICH and Intel MPI */
        "MV2_COMM_WORLD_LOCAL_SIZE",
    };
    int ranks = 0;
    for (size_t i = 0; ranks < 1 && i < sizeof variables / sizeof *variables; i++)
        ranks = number_in(variables[i]);
    return ranks;
}

static int count_gpus(void) {
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    int count = 1;
    if (visible) {
        for (; *visible; visible++) count += *visible == ',';
        return count;
    }
    glob_t found = {0};
    if (glob("/dev/nvidia[0-9]*", GLOB_NOSORT, NULL, &found) == 0) count = (int)found.gl_pathc;
    globfree(&found);
    return count;
}

/* Lightning's own launcher gives only the world size. On several machines, each has a rank for each
 * of its GPUs. */
static int lightning_ranks(void) {
    int world = number_in("WORLD_SIZE");
    if (world < 2 || number_in("LOCAL_RANK") < 0) return 0;
    const char *address = getenv("MASTER_ADDR");
    bool is_one_machine = !address || strncmp(address, "127.", 4) == 0 ||
                          strcmp(address, "localhost") == 0 || strcmp(address, "::1") == 0;
    return is_one_machine ? world : smaller(world, count_gpus());
}

int hr_os_local_ranks(void) {
    int ranks = slurm_ranks();
    if (ranks < 2) ranks = mpi_ranks();
    if (ranks < 2) ranks = number_in("LOCAL_WORLD_SIZE");
    if (ranks < 1) ranks = lightning_ranks();
    return ranks < 1 ? 1 : ranks;
}

static int cpus_of(pid_t pid) {
#ifdef __linux__
    cpu_set_t mask[MAX_CPUS / CPU_SETSIZE];
    if (sched_getaffinity(pid, sizeof mask, mask) == 0) return CPU_COUNT_S(sizeof mask, mask);
#endif
    long online = sysconf(_SC_NPROCESSORS_ONLN);
    return online > 0 ? (int)online : 1;
}

/* torchrun and Lightning confine no rank, so the parent has all of the job's CPUs. Slurm and MPI
 * may confine a rank together with the script that starts it. The first process then stands for the
 * container, or the machine. */
static int cpus_of_job(void) {
    if (slurm_ranks() > 1 && number_in("SLURM_CPUS_ON_NODE") > 0)
        return number_in("SLURM_CPUS_ON_NODE");
    return cpus_of(slurm_ranks() > 1 || mpi_ranks() > 1 ? 1 : getppid());
}

int hr_divide_cpus(int own, int job, int quota, int ranks) {
    int share = smaller(own, smaller(job > own ? job : own, quota) / ranks);
    return share ? share : 1;
}

int hr_os_cpu_share(const char *root) {
    return hr_divide_cpus(cpus_of(0), cpus_of_job(), hr_cgroup_cpu_quota(root),
                          hr_os_local_ranks());
}

int64_t hr_os_memory_share(const char *root) {
    int64_t limit = hr_cgroup_memory_limit(root);
    int64_t installed = (int64_t)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
    return (installed > 0 && installed < limit ? installed : limit) / hr_os_local_ranks();
}

int64_t hr_os_memory_budget(const char *root, int64_t usual) {
    double part = (double)hr_os_memory_share(root) / AMPLE_BYTES;
    return part >= 1 ? usual : (int64_t)ceil((double)usual * fmax(part, 1.0 / 16));
}
