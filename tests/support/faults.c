/* Preloaded into farjoin, it makes one of the calls that change a file under FAULT_FOLDER go wrong.
 *
 * FAULT_AT counts those calls from 1. FAULT_KIND "kill" ends the process there, and "full" fails that
 * call and every later one that needs room. Each call's name and file are added to FAULT_LOG. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static atomic_int calls;

static int fails(const char *name, const char *path, int needs_room) {
    const char *folder = getenv("FAULT_FOLDER");
    if (strncmp(path, folder, strlen(folder)) != 0 || strstr(path, "-shm")) return 0;
    char line[PATH_MAX + 32];
    int log = open(getenv("FAULT_LOG"), O_WRONLY | O_APPEND | O_CREAT, 0600);
    syscall(SYS_write, log, line, snprintf(line, sizeof line, "%s %s\n", name, path));
    close(log);
    if (++calls < atoi(getenv("FAULT_AT"))) return 0;
    if (strcmp(getenv("FAULT_KIND"), "kill") == 0) kill(getpid(), SIGKILL);
    if (needs_room) errno = ENOSPC;
    return needs_room;
}

static int fails_on(const char *name, int file) {
    char link[64], path[PATH_MAX] = {0};
    snprintf(link, sizeof link, "/proc/self/fd/%d", file);
    return readlink(link, path, sizeof path - 1) > 0 && fails(name, path, 1);
}

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

ssize_t write(int file, const void *bytes, size_t length) {
    return fails_on("write", file) ? -1 : REAL(write)(file, bytes, length);
}

ssize_t pwrite64(int file, const void *bytes, size_t length, off64_t at) {
    return fails_on("write", file) ? -1 : REAL(pwrite64)(file, bytes, length, at);
}

int fsync(int file) { return fails_on("sync", file) ? -1 : 0; }

int fdatasync(int file) { return fails_on("sync", file) ? -1 : 0; }

int unlink(const char *path) { return fails("unlink", path, 0) ? -1 : REAL(unlink)(path); }
