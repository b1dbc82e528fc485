#include "os/signals.h"

#include <signal.h>
#include <stdbool.h>
#include <stddef.h>

enum {
    LAST_SIGNAL = NSIG - 1 < 64 ? NSIG - 1 : 64,
};

static uint64_t bit_of(int number) {
    return UINT64_C(1) << (number - 1);
}

static bool keeps_its_default(int number) {
    switch (number) {
    case SIGTERM:
    case SIGABRT:
    case SIGBUS:
    case SIGFPE:
    case SIGILL:
    case SIGSEGV:
    case SIGSYS:
    case SIGTRAP:
    case SIGCHLD:
    case SIGCONT:
    case SIGURG:
    case SIGWINCH: return true;
    default: return false;
    }
}

hr_signals hr_signals_survived(void) {
    hr_signals survived = {0};
    for (int number = 1; number <= LAST_SIGNAL; number++) {
        struct sigaction now;
        if (keeps_its_default(number) || sigaction(number, NULL, &now) != 0) continue;
        if (now.sa_handler == SIG_IGN)
            survived.ignored |= bit_of(number);
        else if (now.sa_handler != SIG_DFL)
            survived.caught |= bit_of(number);
    }
    return survived;
}

static void do_nothing(int number) {
    (void)number;
}

/* A handler is better than SIG_IGN, which programs that the worker runs would inherit. But a
 * handler for one of these signals could end any wait, so a deadlock could never be proven. */
static bool must_not_be_caught(int number) {
    return number == SIGALRM || number == SIGIO || number == SIGUSR1 || number == SIGUSR2;
}

void hr_signals_survive(hr_signals survived) {
    for (int number = 1; number <= LAST_SIGNAL; number++) {
        if (!((survived.caught | survived.ignored) & bit_of(number))) continue;
        bool ignores = (survived.ignored & bit_of(number)) || must_not_be_caught(number);
        struct sigaction action = {.sa_flags = SA_RESTART};
        action.sa_handler = ignores ? SIG_IGN : do_nothing;
        sigaction(number, &action, NULL);
    }
}

void hr_signals_reset(hr_signals survived) {
    for (int number = 1; number <= LAST_SIGNAL; number++)
        if (!((survived.caught | survived.ignored) & bit_of(number))) signal(number, SIG_DFL);
    hr_signals_survive(survived);
    sigset_t none;
    sigemptyset(&none);
    pthread_sigmask(SIG_SETMASK, &none, NULL);
}
