/* The two calls that only Occlum answers, for running its runner on Linux. The scratch is a plain folder. */
#include <errno.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

int mount(const char *source, const char *target, const char *type, unsigned long flags, const void *options) {
    FILE *log = fopen("/.tee/raw/mounts", "a");
    fprintf(log, "%s %s %s\n", type, target, (const char *)options);
    fclose(log);
    return 0;
}

struct quote_request {
    const uint8_t *report_data;
    uint32_t *size;
    uint8_t *quote;
};

/* The quote is the report data itself. */
int ioctl(int fd, unsigned long request, void *argument) {
    struct quote_request *wanted = argument;
    if (request == 0x80047307) {
        *(uint32_t *)argument = 64;
    } else if (request == 0xc0187308 && *wanted->size == 64) {
        memcpy(wanted->quote, wanted->report_data, 64);
    } else {
        errno = ENOTTY;
        return -1;
    }
    return 0;
}
