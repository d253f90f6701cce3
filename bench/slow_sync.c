/* Preloaded into every process of the slow-disk suite: each sync takes 2 ms longer. */
#include <sys/syscall.h>
#include <unistd.h>

int fsync(int fd) {
    usleep(2000);
    return syscall(SYS_fsync, fd);
}

int fdatasync(int fd) {
    usleep(2000);
    return syscall(SYS_fdatasync, fd);
}
