/* What the engine finds out about a process from the system: whether all its threads are blocked
 * (with both probes), and how many CPUs it may use. */
#include "support.h"

#include "base/random.h"
#include "os/cgroup.h"
#include "os/share.h"
#include "os/signal_probe.h"
#include "os/usage.h"

#include <ftw.h>
#include <limits.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum {
    TRIES = 3000,
};

static struct common {
    hr_signal_probe probe;
    sem_t gate;
    atomic_int threads_ready;
} *common;

typedef void *(*waiter)(void *nothing);

static void *block(void *nothing) {
    sem_t never;
    sem_init(&never, 0, 0);
    common->threads_ready++;
    while (sem_wait(&never) != 0) continue;
    return nothing;
}

static void *wait_with_a_timeout(void *nothing) {
    sem_t never;
    sem_init(&never, 0, 0);
    common->threads_ready++;
    while (sem_timedwait(&never, &(struct timespec){.tv_sec = time(NULL) + 600}) != 0) continue;
    return nothing;
}

static void *wait_for_another_process(void *nothing) {
    common->threads_ready++;
    while (sem_wait(&common->gate) != 0) continue;
    return nothing;
}

static void *wait_for_input(void *nothing) {
    int ends[2];
    if (pipe(ends) != 0) _exit(1);
    common->threads_ready++;
    if (read(ends[0], &(char){0}, 1) < 0) _exit(1); /* so the probe must not interrupt it */
    return nothing;
}

static void ignore(int number) {
    (void)number;
}

static void *block_until_an_alarm(void *nothing) {
    signal(SIGALRM, ignore);
    return block(nothing);
}

static hr_threads probe(pid_t pid, bool by_signal) {
    hr_threads threads = {0};
    if (by_signal) return hr_signal_probe_run(&common->probe, pid);
    hr_os_read_threads(pid, &threads);
    return threads;
}

/* A busy machine may make a probe miss a wait, but no probe may find a deadlock that is none. */
static void expect(waiter first, waiter second, hr_thread_state state, bool others_are_blocked) {
    common = mmap(NULL, sizeof *common, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    sem_init(&common->gate, 1, 0);
    pid_t pid = fork();
    if (pid == 0) {
        alarm(120);
        hr_signal_probe_install(&common->probe);
        pthread_t thread;
        pthread_create(&thread, NULL, second, NULL);
        first(NULL);
        _exit(0);
    }
    while (common->threads_ready < 2 || !hr_os_is_asleep(pid)) sleep_ms(1);
    bool is_deadlocked = state == HR_THREAD_BLOCKED && others_are_blocked;
    int found = !hr_os_read_threads(pid, &(hr_threads){0}); /* gVisor has only the second probe */
    bool was_wrong = false;
    for (int i = 0; found < 2 && i < TRIES; i++, sleep_ms(5)) {
        hr_threads seen = probe(pid, found == 1);
        was_wrong |= !is_deadlocked && seen.main == HR_THREAD_BLOCKED && seen.others_are_blocked;
        found += seen.main == state &&
                 (state == HR_THREAD_ACTIVE || seen.others_are_blocked == others_are_blocked);
    }
    kill(pid, SIGKILL);
    int status;
    waitpid(pid, &status, 0);
    munmap(common, sizeof *common);
    assert_int_equal(found, 2);
    assert_false(was_wrong);
    assert_true(WIFSIGNALED(status));
}

static void threads_that_all_wait_for_each_other_are_blocked(void **state) {
    (void)state;
    expect(block, block, HR_THREAD_BLOCKED, true);
}

static void a_timeout_may_end_a_wait(void **state) {
    (void)state;
    expect(wait_with_a_timeout, block, HR_THREAD_SLEEPING, true);
    expect(block, wait_with_a_timeout, HR_THREAD_BLOCKED, false);
}

static void so_may_another_process(void **state) {
    (void)state;
    expect(wait_for_another_process, block, HR_THREAD_ACTIVE, true);
    expect(block, wait_for_another_process, HR_THREAD_BLOCKED, false);
    expect(wait_for_input, block, HR_THREAD_ACTIVE, true);
    expect(block, wait_for_input, HR_THREAD_BLOCKED, false);
}

static void so_may_a_signal_that_is_expected(void **state) {
    (void)state;
    expect(block_until_an_alarm, block, HR_THREAD_BLOCKED, false);
}

/* Limits, in folders that imitate /proc and the cgroup file systems. */

#define CGROUP "proc/self/cgroup"
#define MOUNTS "proc/self/mountinfo"
#define V2_MOUNT(root, point) "35 24 0:30 " root " " point " rw shared:9 - cgroup2 cgroup2 rw\n"
#define V1_MOUNT(root, point, names) "36 24 0:31 " root " " point " rw - cgroup none rw," names "\n"

static char root[64];

static int make_root(void **state) {
    snprintf(root, sizeof root, "/tmp/headrace-cgroup-XXXXXX");
    return mkdtemp(root) ? set_up(state) : -1;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk) {
    (void)status;
    (void)kind;
    (void)walk;
    return remove(path);
}

static int remove_root(void **state) {
    return nftw(root, remove_entry, 8, FTW_DEPTH | FTW_PHYS) == 0 ? tear_down(state) : -1;
}

#define CGROUP_TEST(name) cmocka_unit_test_setup_teardown(name, make_root, remove_root)

static void put_bytes(const char *name, const char *data, size_t size) {
    char path[256];
    snprintf(path, sizeof path, "%s/%s", root, name);
    for (char *slash = path + strlen(root); (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        mkdir(path, 0700);
    }
    remove(path); /* some file systems flush a file that is truncated and rewritten */
    FILE *file = fopen(path, "w");
    if (!file) abort();
    assert_int_equal(fwrite(data, 1, size, file), size);
    assert_int_equal(fclose(file), 0);
}

static void put(const char *name, const char *text) {
    put_bytes(name, text, strlen(text));
}

#define expect_quota(cpus) assert_int_equal(hr_cgroup_cpu_quota(root), cpus)

static void a_quota_is_rounded_up_and_anything_else_is_no_quota(void **state) {
    (void)state;
    expect_quota(INT_MAX);
    put(CGROUP, "0::/\n");
    expect_quota(INT_MAX);
    put(MOUNTS, V2_MOUNT("/", "/cg"));
    expect_quota(INT_MAX);
    static const struct {
        const char *text;
        int cpus;
    } cases[] = {
        {"200000 100000\n", 2},
        {"200001 100000\n", 3},
        {"1000 100000", 1},
        {"max 100000\n", INT_MAX},
        {"", INT_MAX},
        {"200000\n", INT_MAX},
        {"200000 0\n", INT_MAX},
        {"0 100000\n", INT_MAX},
        {"200000 100000x\n", INT_MAX},
        {"9223372036854775807 1\n", INT_MAX},
        {"1 99999999999999999999\n", INT_MAX},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        put("cg/cpu.max", cases[i].text);
        expect_quota(cases[i].cpus);
    }
}

static void the_smallest_quota_up_to_the_mount_point_counts(void **state) {
    (void)state;
    put(CGROUP, "0::/pods/pod:1/job\n");
    put(MOUNTS, "22 1 8:1 / / rw - ext4 /dev/sda1 rw\n" V2_MOUNT("/", "/my\\040cg"));
    put("cpu.max", "100000 100000\n");
    put("my cg/pods/other/cpu.max", "100000 100000\n");
    put("my cg/pods/pod:1/job/child/cpu.max", "100000 100000\n");
    expect_quota(INT_MAX);
    put("my cg/pods/pod:1/job/cpu.max", "800000 100000\n");
    put("my cg/pods/pod:1/cpu.max", "max 100000\n");
    expect_quota(8);
    put("my cg/pods/cpu.max", "300000 50000\n");
    expect_quota(6);
    put("my cg/cpu.max", "500000 100000\n");
    expect_quota(5);
}

static void v1_uses_the_hierarchy_of_the_cpu_controller(void **state) {
    (void)state;
    put(CGROUP, "5:cpuset:/small\n4:cpuacct,cpu:/slurm/job\n1:name=cpu:/small\n0::/small\n");
    put(MOUNTS, V1_MOUNT("/", "/set", "cpuset") V1_MOUNT("/", "/cpu", "cpuacct,cpu")
                    V2_MOUNT("/", "/unified"));
    put("set/cpu.cfs_quota_us", "100000\n");
    put("set/cpu.cfs_period_us", "100000\n");
    put("cpu/small/cpu.cfs_quota_us", "100000\n");
    put("cpu/small/cpu.cfs_period_us", "100000\n");
    put("cpu/slurm/job/cpu.cfs_quota_us", "-1\n");
    put("cpu/slurm/job/cpu.cfs_period_us", "100000\n");
    put("cpu/slurm/cpu.cfs_quota_us", "350000\n");
    expect_quota(INT_MAX);
    put("cpu/slurm/cpu.cfs_period_us", "100000\n");
    expect_quota(4);
}

static void a_mount_may_show_only_part_of_the_hierarchy(void **state) {
    (void)state;
    put(MOUNTS, V1_MOUNT("/docker/abc", "/cpu", "cpu,cpuacct"));
    put("cpu/cpu.cfs_quota_us", "300000\n");
    put("cpu/cpu.cfs_period_us", "100000\n");
    put("cpu/job/cpu.cfs_quota_us", "200000\n");
    put("cpu/job/cpu.cfs_period_us", "100000\n");
    put(CGROUP, "4:cpu,cpuacct:/docker/abc\n");
    expect_quota(3);
    put(CGROUP, "4:cpu,cpuacct:/docker/abc/job\n");
    expect_quota(2);
    put(CGROUP, "4:cpu,cpuacct:/docker/abcdef\n");
    expect_quota(INT_MAX);
}

static void a_namespace_may_hide_part_of_the_path(void **state) {
    (void)state;
    put("cg/cpu.max", "400000 100000\n");
    put("cg/job/cpu.max", "200000 100000\n");
    put(MOUNTS, V2_MOUNT("/", "/cg"));
    put(CGROUP, "0::/job\n");
    expect_quota(2);
    put(CGROUP, "0::/../job\n"); /* the process has been moved out of the namespace's root */
    expect_quota(INT_MAX);
    put(MOUNTS, V2_MOUNT("/..", "/cg"));
    expect_quota(2);
    put(CGROUP, "0::/job\n"); /* this is cg/<hidden>/job */
    expect_quota(4);
    put(MOUNTS, V2_MOUNT("/../other", "/cg"));
    expect_quota(INT_MAX);
}

static const char *const valid_files[][2] = {
    {CGROUP, "4:cpu,cpuacct:/docker/abc/job\n0::/a/b\n"},
    {MOUNTS, V1_MOUNT("/docker/abc", "/c\\040u", "cpu,cpuacct") V2_MOUNT("/", "/cg")},
    {"c u/job/cpu.cfs_quota_us", "300000\n"},
    {"c u/job/cpu.cfs_period_us", "100000\n"},
    {"cg/a/cpu.max", "500000 100000\n"},
};

static void damaged_and_oversized_files_are_harmless(void **state) {
    (void)state;
    enum {
        FILES = sizeof valid_files / sizeof *valid_files,
        LONG_RUN = 3 * PATH_MAX,
        EDITS = 3,
    };
    static const char alphabet[] = "/. :,-\\\n0179cpu\377"; /* and the zero byte */
    static char text[256 + EDITS * LONG_RUN];
    for (size_t i = 0; i < FILES; i++) put(valid_files[i][0], valid_files[i][1]);
    uint64_t random = 1;
    for (int round = 0; round < 2000; round++) {
        const char *const *file = valid_files[round % FILES];
        size_t size = strlen(file[1]);
        memcpy(text, file[1], size);
        for (int edit = 0; edit <= round % EDITS && size; edit++) {
            random = hr_random(random, 0);
            size_t at = hr_random(random, 1) % size;
            char byte = alphabet[hr_random(random, 2) % sizeof alphabet];
            size_t run = random % 8 == 1 ? hr_random(random, 3) % LONG_RUN : random % 2;
            memmove(text + at + run, text + at, size - at);
            memset(text + at, byte, run ? run : 1);
            size = random % 8 == 0 ? at : size + run;
        }
        put_bytes(file[0], text, size);
        /* Damage to one hierarchy's quota must not hide the other's. */
        assert_in_range(hr_cgroup_cpu_quota(root), 1, round % FILES < 2 ? INT_MAX : 5);
        put(file[0], file[1]);
    }
    expect_quota(3);

    memset(text, 'x', LONG_RUN); /* as long as the options of an overlay mount can be */
    snprintf(text + LONG_RUN, sizeof text - LONG_RUN, "\n%s", valid_files[1][1]);
    put(MOUNTS, text);
    expect_quota(3);
}

static void usable_cpus_follow_the_affinity_mask_and_the_quota(void **state) {
    (void)state;
    cpu_set_t all;
    assert_int_equal(sched_getaffinity(0, sizeof all, &all), 0);
    int quota = hr_cgroup_cpu_quota("");
    assert_int_equal(hr_os_usable_cpus(), quota < CPU_COUNT(&all) ? quota : CPU_COUNT(&all));
    cpu_set_t one;
    CPU_ZERO(&one);
    for (size_t cpu = 0; CPU_COUNT(&one) == 0; cpu++)
        if (CPU_ISSET(cpu, &all)) CPU_SET(cpu, &one);
    assert_int_equal(sched_setaffinity(0, sizeof one, &one), 0);
    int cpus = hr_os_usable_cpus();
    assert_int_equal(sched_setaffinity(0, sizeof all, &all), 0);
    assert_int_equal(cpus, 1);
}

static void the_smallest_memory_limit_counts_in_both_versions(void **state) {
    (void)state;
    assert_int_equal(hr_cgroup_memory_limit(root), INT64_MAX);
    put(CGROUP, "4:memory:/slurm/job\n3:cpu:/small\n0::/pod/job\n");
    put(MOUNTS, V1_MOUNT("/", "/mem", "memory") V2_MOUNT("/", "/cg"));
    put("mem/small/memory.limit_in_bytes", "1\n");
    put("cg/pod/job/memory.max", "max\n");
    assert_int_equal(hr_cgroup_memory_limit(root), INT64_MAX);
    put("mem/slurm/job/memory.limit_in_bytes", "9223372036854771712\n");
    put("mem/slurm/memory.limit_in_bytes", "9000000000\n");
    assert_int_equal(hr_cgroup_memory_limit(root), 9000000000);
    put("cg/pod/memory.max", "8000000000\n");
    assert_int_equal(hr_cgroup_memory_limit(root), 8000000000);
    put("cg/pod/job/memory.high", "7000000000\n");
    assert_int_equal(hr_cgroup_memory_limit(root), 7000000000);
}

static void the_ranks_divide_the_containers_limits(void **state) {
    (void)state;
    clearenv();
    put(CGROUP, "0::/\n");
    put(MOUNTS, V2_MOUNT("/", "/cg"));
    put("cg/memory.max", "1073741824\n");
    put("cg/cpu.max", "200000 100000\n");
    assert_int_equal(hr_os_memory_budget(root, 128), 16);
    setenv("LOCAL_WORLD_SIZE", "2", 1);
    assert_int_equal(hr_os_memory_share(root), 1 << 29);
    assert_int_equal(hr_os_cpu_share(root), 1);
    setenv("LOCAL_WORLD_SIZE", "8", 1);
    assert_int_equal(hr_os_memory_budget(root, 128), 8);
    clearenv();
}

static void cpus_are_divided_only_once(void **state) {
    (void)state;
    assert_int_equal(hr_divide_cpus(128, 128, INT_MAX, 8), 16);
    assert_int_equal(hr_divide_cpus(16, 128, INT_MAX, 8), 16); /* each has its own cores */
    assert_int_equal(hr_divide_cpus(64, 128, INT_MAX, 8), 16); /* four share each socket */
    assert_int_equal(hr_divide_cpus(16, 128, 32, 8), 4);
    assert_int_equal(hr_divide_cpus(16, 1, INT_MAX, 1), 16);
    assert_int_equal(hr_divide_cpus(2, 2, INT_MAX, 8), 1);
}

static void each_launcher_gives_the_number_of_ranks(void **state) {
    (void)state;
    static const struct {
        int ranks;
        const char *variables[4];
    } cases[] = {
        {1, {0}},
        {4, {"LOCAL_WORLD_SIZE=4", "WORLD_SIZE=16", "LOCAL_RANK=0"}},
        {1, {"LOCAL_WORLD_SIZE=1", "WORLD_SIZE=16", "LOCAL_RANK=0"}},
        {1, {"LOCAL_WORLD_SIZE=-4", "OMPI_COMM_WORLD_LOCAL_SIZE=4x", "MPI_LOCALNRANKS="}},
        {6, {"OMPI_COMM_WORLD_LOCAL_SIZE=6"}},
        {6, {"MPI_LOCALNRANKS=6"}},
        {4, {"SLURM_STEP_TASKS_PER_NODE=4(x2),3", "SLURM_NODEID=1"}},
        {3, {"SLURM_STEP_TASKS_PER_NODE=4(x2),3", "SLURM_NODEID=2"}},
        {1, {"SLURM_STEP_TASKS_PER_NODE=4(x", "SLURM_NODEID=9"}},
        {8, {"SLURM_STEP_TASKS_PER_NODE=1(x4)", "LOCAL_WORLD_SIZE=8"}},
        {1, {"SLURM_TASKS_PER_NODE=8", "SLURM_NODEID=0"}},
        {8, {"WORLD_SIZE=8", "LOCAL_RANK=1", "MASTER_ADDR=127.0.0.1"}},
        {2, {"WORLD_SIZE=8", "LOCAL_RANK=1", "MASTER_ADDR=node", "CUDA_VISIBLE_DEVICES=0,1"}},
        {1, {"WORLD_SIZE=8"}},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        for (int j = 0; j < 4 && cases[i].variables[j]; j++) putenv((char *)cases[i].variables[j]);
        assert_int_equal(hr_os_local_ranks(), cases[i].ranks);
        clearenv();
    }
}

int main(void) {
#ifdef __SANITIZE_THREAD__
    return 77; /* it delays signal handlers, and has a thread of its own that keeps waking */
#endif
    const struct CMUnitTest tests[] = {
        TEST(threads_that_all_wait_for_each_other_are_blocked),
        TEST(a_timeout_may_end_a_wait),
        TEST(so_may_another_process),
        TEST(so_may_a_signal_that_is_expected),
        CGROUP_TEST(a_quota_is_rounded_up_and_anything_else_is_no_quota),
        CGROUP_TEST(the_smallest_quota_up_to_the_mount_point_counts),
        CGROUP_TEST(v1_uses_the_hierarchy_of_the_cpu_controller),
        CGROUP_TEST(a_mount_may_show_only_part_of_the_hierarchy),
        CGROUP_TEST(a_namespace_may_hide_part_of_the_path),
        CGROUP_TEST(damaged_and_oversized_files_are_harmless),
        CGROUP_TEST(the_smallest_memory_limit_counts_in_both_versions),
        CGROUP_TEST(the_ranks_divide_the_containers_limits),
        TEST(cpus_are_divided_only_once),
        TEST(each_launcher_gives_the_number_of_ranks),
        TEST(usable_cpus_follow_the_affinity_mask_and_the_quota),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
