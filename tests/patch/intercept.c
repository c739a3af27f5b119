/* Runs a program, logs each system call by which it changes a file, and disturbs one.
 *
 *   intercept LOG ACTION N PROGRAM...
 *
 * ACTION happens at call N, counted from 1:
 *   kill     the program dies before the call
 *   fail     the call fails with EIO
 *   broken   it and all later calls fail with EIO
 *   full     it and all later calls that need space fail with ENOSPC
 *   plain    (at any N) renames with flags fail with EINVAL, as on NFS
 *   other    is run by the shell before the call, as another writer
 */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <spawn.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

/* `folder` and `name` are the arguments that say what is changed, or -1. */
static const struct call {
    int number;
    const char *label;
    int folder, name, needs_space;
} calls[] = {
    {SYS_openat, "create", 0, 1, 1},    {SYS_write, "write", 0, -1, 1},
    {SYS_writev, "write", 0, -1, 1},    {SYS_pwrite64, "overwrite", 0, -1, 0},
    {SYS_fsync, "sync", 0, -1, 0},      {SYS_fdatasync, "sync", 0, -1, 0},
    {SYS_syncfs, "syncfs", 0, -1, 0},   {SYS_renameat2, "rename", 2, 3, 0},
    {SYS_unlinkat, "unlink", 0, 1, 0},  {SYS_mkdirat, "mkdir", 0, 1, 1},
    {SYS_linkat, "link", 2, 3, 1},      {SYS_symlinkat, "symlink", 1, 2, 1},
    {SYS_fchmod, "chmod", 0, -1, 0},
#ifdef SYS_mkdir
    {SYS_renameat, "rename", 2, 3, 0},  {SYS_unlink, "unlink", -1, 0, 0},
    {SYS_mkdir, "mkdir", -1, 0, 1},
#endif
};
#define CALLS (sizeof calls / sizeof *calls)

static int listener;
static sem_t listening;

/* A filter binds only the thread that installs it, and what that thread starts. */
static void *run_filtered(void *argv) {
    struct sock_filter filter[CALLS + 3] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        [CALLS + 1] = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_USER_NOTIF),
    };
    for (size_t i = 0; i < CALLS; i++)
        filter[i + 1] = (struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JEQ, calls[i].number, CALLS - i, 0);
    struct sock_fprog program = {CALLS + 3, filter};
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    listener = syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER, &program);
    sem_post(&listening);
    pid_t child;
    int status;
    if (listener < 0 || posix_spawn(&child, *(char **)argv, NULL, NULL, argv, environ))
        _exit(125);
    waitpid(child, &status, 0);
    _exit(WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status));
}

static void log_call(int log, const struct call *call, const struct seccomp_notif *request) {
    char path[64], folder[4096] = "", name[4096] = "";
    if (call->name >= 0) {
        sprintf(path, "/proc/%d/mem", request->pid);
        int memory = open(path, O_RDONLY);
        (void)!pread(memory, name, sizeof name - 1, request->data.args[call->name]);
        close(memory);
    }
    if (call->folder >= 0 && *name != '/') {
        sprintf(path, "/proc/%d/fd/%d", request->pid, (int)request->data.args[call->folder]);
        (void)!readlink(path, folder, sizeof folder - 1);
    }
    dprintf(log, "%s %s%s%s\n", call->label, folder, *folder && *name ? "/" : "", name);
}

static int changes_a_file(const struct seccomp_data *data) {
    if (data->nr == SYS_openat)
        return data->args[2] & O_CREAT;
    return (data->nr != SYS_write && data->nr != SYS_writev) || data->args[0] > STDERR_FILENO;
}

int main(int argc, char **argv) {
    if (argc < 5)
        return 125;
    int log = open(argv[1], O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    const char *action = argv[2];
    long target = atol(argv[3]), count = 0;
    pthread_t thread;
    sem_init(&listening, 0, 0);
    pthread_create(&thread, NULL, run_filtered, argv + 4);
    sem_wait(&listening);
    for (;;) {
        struct seccomp_notif request = {0};
        if (ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &request))
            continue;
        const struct call *call = calls;
        while (call->number != request.data.nr)
            call++;
        int error = 0;
        if (changes_a_file(&request.data)) {
            count++;
            log_call(log, call, &request);
            if (!strcmp(action, "kill")) {
                if (count == target)
                    kill(request.pid, SIGKILL);
                error = count >= target ? EIO : 0;
            } else if (!strcmp(action, "fail"))
                error = count == target ? EIO : 0;
            else if (!strcmp(action, "broken"))
                error = count >= target ? EIO : 0;
            else if (!strcmp(action, "full"))
                error = count >= target && call->needs_space ? ENOSPC : 0;
            else if (!strcmp(action, "plain"))
                error = call->number == SYS_renameat2 && request.data.args[4] ? EINVAL : 0;
            else if (count == target)
                (void)!system(action);
        }
        struct seccomp_notif_resp response = {
            .id = request.id, .error = -error, .flags = error ? 0 : SECCOMP_USER_NOTIF_FLAG_CONTINUE};
        ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &response);
    }
}
