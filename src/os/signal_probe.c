#include "os/signal_probe.h"

#include "base/random.h"
#include "os/clock.h"
#include "os/mappings.h"

#include <errno.h>
#include <linux/futex.h>
#include <string.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

enum {
    /* It is ignored by default, so it does not harm a process that has reset its handlers. */
    PROBE_SIGNAL = SIGURG,
    TIMEOUT_MS = 100,
    POLL_US = 200,
};

static hr_signal_probe *_Atomic own_probe;

typedef struct system_call {
    long number; /* -1 if the thread's next instruction is not a system call */
    uint64_t argument[4];
} system_call;

static system_call find_next_call(const ucontext_t *context) {
    system_call call = {.number = -1};
    // NOLINTBEGIN(performance-no-int-to-ptr)
#ifdef __x86_64__
    const greg_t *registers = context->uc_mcontext.gregs;
    static const int order[] = {REG_RDI, REG_RSI, REG_RDX, REG_R10};
    for (int i = 0; i < 4; i++) call.argument[i] = (uint64_t)registers[order[i]];
    const unsigned char *next = (const unsigned char *)registers[REG_RIP];
    if (next[0] == 0x0f && next[1] == 0x05) call.number = (long)registers[REG_RAX];
#elif defined(__aarch64__)
    const mcontext_t *machine = &context->uc_mcontext;
    for (int i = 0; i < 4; i++) call.argument[i] = machine->regs[i];
    if (*(const uint32_t *)machine->pc == 0xd4000001) call.number = (long)machine->regs[8];
#else
    (void)context;
#endif
    // NOLINTEND(performance-no-int-to-ptr)
    return call;
}

/* Another thread may have changed the futex since this one was interrupted, to wake it. */
static bool would_wait(const uint64_t argument[4]) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    uint32_t word = atomic_load((_Atomic uint32_t *)(uintptr_t)argument[0]);
    bool takes_lock = ((int)argument[1] & FUTEX_CMD_MASK) == FUTEX_LOCK_PI;
    return takes_lock ? word != 0 : word == (uint32_t)argument[2];
}

static hr_thread_state state_before(const system_call *call) {
    if (call->number < 0) return HR_THREAD_SLEEPING; /* its call has returned EINTR */
    if (call->number != SYS_futex) return HR_THREAD_ACTIVE;
    hr_thread_state state = hr_os_futex_state(call->argument[1], call->argument[3]);
    return state == HR_THREAD_BLOCKED && !would_wait(call->argument) ? HR_THREAD_ACTIVE : state;
}

static bool expects_a_signal(void) {
    for (int number = 1; number < 32; number++) {
        struct sigaction now;
        if ((HR_EXTERNAL_SIGNALS >> (number - 1) & 1) && sigaction(number, NULL, &now) == 0 &&
            now.sa_handler != SIG_DFL && now.sa_handler != SIG_IGN)
            return true;
    }
    return false;
}

static bool wait_until_equal(const atomic_int *value, int wanted) {
    int64_t deadline = hr_os_now_ms() + TIMEOUT_MS;
    while (*value != wanted && hr_os_now_ms() < deadline) hr_os_sleep_us(POLL_US);
    return *value == wanted;
}

static void report(int number, siginfo_t *info, void *context) {
    (void)number;
    hr_signal_probe *probe = own_probe;
    int round = info->si_value.sival_int;
    if (info->si_code != SI_QUEUE || round != probe->round || round == probe->released) return;
    int saved_errno = errno;
    int index = probe->arrived++;
    if (index < HR_MAX_PROBED_THREADS && wait_until_equal(&probe->released, round)) {
        system_call call = find_next_call(context);
        probe->reports[index] = (struct hr_thread_report){
            .thread = (pid_t)syscall(SYS_gettid),
            .state = state_before(&call),
            .expects_a_signal = expects_a_signal(),
            .address = call.number == SYS_futex ? call.argument[0] : 0,
            .is_private = call.argument[1] & FUTEX_PRIVATE_FLAG,
        };
        probe->reported++;
    }
    errno = saved_errno;
}

void hr_signal_probe_install(hr_signal_probe *probe) {
    struct sigaction action;
    if (sigaction(PROBE_SIGNAL, NULL, &action) != 0 ||
        (action.sa_handler != SIG_DFL && action.sa_handler != SIG_IGN))
        return;
    own_probe = probe;
    action = (struct sigaction){.sa_sigaction = report, .sa_flags = SA_SIGINFO | SA_RESTART};
    probe->is_installed = sigaction(PROBE_SIGNAL, &action, NULL) == 0;
}

typedef struct request {
    int round;
    int threads;
} request;

static bool send_request(pid_t pid, pid_t thread, void *context) {
    request *sent = context;
    siginfo_t info;
    memset(&info, 0, sizeof info);
    info.si_signo = PROBE_SIGNAL;
    info.si_code = SI_QUEUE;
    info.si_value.sival_int = sent->round;
    return ++sent->threads <= HR_MAX_PROBED_THREADS &&
           syscall(SYS_rt_tgsigqueueinfo, pid, thread, PROBE_SIGNAL, &info) == 0;
}

static bool count_down(pid_t pid, pid_t thread, void *count) {
    (void)pid;
    (void)thread;
    return --*(int *)count >= 0;
}

static hr_threads summarize(const hr_signal_probe *probe, pid_t pid, int count) {
    hr_threads threads = {.others_are_blocked = true};
    for (int i = 0; i < count; i++) {
        const struct hr_thread_report *each = &probe->reports[i];
        bool is_shared =
            each->address && !each->is_private && !hr_os_is_private_memory(pid, each->address);
        hr_thread_state state = is_shared ? HR_THREAD_ACTIVE : each->state;
        uint64_t signature = hr_random((uint64_t)each->thread, each->address);
        if (each->expects_a_signal) threads.others_are_blocked = false;
        if (each->thread == pid) {
            threads.main = state;
            threads.main_signature = signature;
        } else {
            threads.others_are_blocked &= state == HR_THREAD_BLOCKED;
            threads.others_signature += signature; /* they report in any order */
        }
    }
    return threads;
}

hr_threads hr_signal_probe_run(hr_signal_probe *probe, pid_t pid) {
    if (!probe->is_installed) return (hr_threads){0};
    probe->arrived = probe->reported = 0;
    request sent = {.round = ++probe->round};
    bool all_arrived =
        hr_os_for_each_thread(pid, send_request, &sent) &&
        wait_until_equal(&probe->arrived, sent.threads) &&
        hr_os_for_each_thread(pid, count_down, &(int){sent.threads}); /* none is new */
    probe->released = sent.round;
    if (all_arrived && wait_until_equal(&probe->reported, sent.threads))
        return summarize(probe, pid, sent.threads);
    return (hr_threads){.main = HR_THREAD_SLEEPING}; /* a thread may have blocked the signal */
}
