/* A stand-in for libnvidia-ml.so.1 with four cards: the second is lost, and the third is in MIG mode.
 *
 * If NVML_STAND_IN names a folder, files there steer it:
 *   callers  gains the process id of each nvmlInit, which leaks the descriptor
 *   hang     is deleted by the next nvmlInit, which never returns
 *   field-N  holds the value of the first card's field N
 */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { SUCCESS = 0, GPU_IS_LOST = 15 };
enum { UNSIGNED_INT = 1 };

/* nvmlFieldValue_t */
struct field {
    unsigned id, scope;
    long long timestamp, latency;
    int type, result;
    union { unsigned number; double widest; } value;
};

static const char *path_of(const char *name) {
    static char path[4096];
    const char *folder = getenv("NVML_STAND_IN");
    snprintf(path, sizeof path, "%s/%s", folder ? folder : "/nonexistent", name);
    return path;
}

int nvmlInit_v2(void) {
    FILE *callers = fopen(path_of("callers"), "a");
    if (callers) {
        fprintf(callers, "%d\n", getpid());
        fflush(callers);
    }
    if (unlink(path_of("hang")) == 0)
        for (;;) pause();
    puts("WARNING: the real library prints here too");
    return SUCCESS;
}

int nvmlDeviceGetFieldValues(uintptr_t device, int count, struct field *fields) {
    for (struct field *field = fields; field < fields + count; field++) {
        char name[32];
        snprintf(name, sizeof name, "field-%u", field->id);
        FILE *file = device == 1 ? fopen(path_of(name), "r") : NULL;
        if (!file || fscanf(file, "%u", &field->value.number) != 1) field->value.number = 0;
        if (file) fclose(file);
        field->type = UNSIGNED_INT;
        field->result = SUCCESS;
    }
    return SUCCESS;
}

int nvmlShutdown(void) { return SUCCESS; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = 4; return SUCCESS; }

int nvmlDeviceGetHandleByIndex_v2(unsigned index, uintptr_t *device) {
    *device = index + 1;
    return index == 1 ? GPU_IS_LOST : SUCCESS;
}

int nvmlDeviceGetMinorNumber(uintptr_t device, unsigned *minor) { *minor = 4 - device; return SUCCESS; }

int nvmlDeviceGetUUID(uintptr_t device, char *text, unsigned room) {
    snprintf(text, room, "GPU-%u", (unsigned)(4 - device));
    return SUCCESS;
}

int nvmlDeviceGetMigMode(uintptr_t device, unsigned *current, unsigned *pending) {
    *current = *pending = device == 3;
    return SUCCESS;
}
