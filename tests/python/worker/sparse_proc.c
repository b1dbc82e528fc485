/* Preloaded by tests, to make /proc say as little as gVisor's does. */
#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int is_entry(const char *path, const char *name) {
    return strncmp(path, "/proc/", 6) == 0 && strcmp(strrchr(path, '/') + 1, name) == 0;
}

static int is_hidden(const char *part) {
    const char *hidden = getenv("HIDDEN_IN_PROC");
    return hidden && strstr(hidden, part);
}

static FILE *filter_status(FILE *whole) {
    FILE *filtered = fmemopen(NULL, 1 << 16, "w+");
    char line[4096];
    while (fgets(line, sizeof line, whole)) {
        if (strstr(line, "ctxt_switches:") && is_hidden("switches"))
            fprintf(filtered, "%.*s:\t0\n", (int)strcspn(line, ":"), line);
        else if (strncmp(line, "Sig", 3) != 0 || !is_hidden("signals"))
            fputs(line, filtered);
    }
    fclose(whole);
    fseek(filtered, 0, SEEK_SET);
    return filtered;
}

/* The engine is built with 64-bit offsets, so this is its fopen. */
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
FILE *fopen64(const char *path, const char *mode) {
    if ((is_entry(path, "syscall") || is_entry(path, "wchan")) && is_hidden("syscall")) {
        errno = ENOENT;
        return NULL;
    }
    FILE *(*real)(const char *, const char *) = dlsym(RTLD_NEXT, "fopen64");
    FILE *file = real(path, mode);
    return file && is_entry(path, "status") ? filter_status(file) : file;
}
