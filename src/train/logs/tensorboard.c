/* A file is a row of frames: a length, its checksum, a protocol buffer Event, and its checksum. */
#include "train/logs/tensorboard.h"

#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "base/text.h"

#define FILE_PREFIX "events.out.tfevents."
#define FILE_VERSION "brain.Event:2"

/* Each is a field's number and its wire type. */
enum {
    EVENT_WALL_TIME = 0x09,
    EVENT_STEP = 0x10,
    EVENT_FILE_VERSION = 0x1A,
    EVENT_SUMMARY = 0x2A,
    EVENT_SESSION_LOG = 0x3A,
    SUMMARY_VALUE = 0x0A,
    VALUE_TAG = 0x0A,
    VALUE_SIMPLE = 0x15,
    SESSION_STATUS = 0x08,
};
enum { SESSION_START = 1, MORE_BYTES = 0x80, MAX_EVENT_BYTES = 1 << 24, FOLDER_MODE = 0777 };

/* CRC-32C, masked as TensorFlow's records have it. */
static uint32_t checksum(const void *bytes, size_t size) {
    uint32_t crc = UINT32_MAX;
    for (size_t i = 0; i < size; i++) {
        crc ^= ((const uint8_t *)bytes)[i];
        for (int bit = 0; bit < 8; bit++)
            crc = crc >> 1 ^ (0x82F63B78U & -(crc & 1));
    }
    return (~crc >> 15 | ~crc << 17) + 0xA282EAD8U;
}

/* Writing. */

typedef struct {
    lehr_arena *arena;
    LEHR_LIST(uint8_t) bytes;
} message;

static void put_bytes(message *m, const void *bytes, size_t size) {
    for (size_t i = 0; i < size; i++)
        LEHR_PUSH(m->arena, m->bytes, ((const uint8_t *)bytes)[i]);
}

static void put_varint(message *m, uint64_t number) {
    for (; number >= MORE_BYTES; number >>= 7)
        LEHR_PUSH(m->arena, m->bytes, (uint8_t)(number | MORE_BYTES));
    LEHR_PUSH(m->arena, m->bytes, (uint8_t)number);
}

static void put_field(message *m, uint8_t field, const void *bytes, size_t size) {
    put_varint(m, field);
    put_varint(m, size);
    put_bytes(m, bytes, size);
}

static void put_checked(message *m, const void *bytes, size_t size) {
    put_bytes(m, bytes, size);
    put_bytes(m, &(uint32_t){checksum(bytes, size)}, sizeof(uint32_t));
}

static double wall_time(void) {
    struct timespec time;
    (void)clock_gettime(CLOCK_REALTIME, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static bool write_event(lehr_log_file *file, lehr_arena *arena, int64_t step, uint8_t field, const void *contents,
                        size_t size) {
    message event = {.arena = arena}, frame = event;
    put_varint(&event, EVENT_WALL_TIME);
    put_bytes(&event, &(double){wall_time()}, sizeof(double));
    put_varint(&event, EVENT_STEP);
    put_varint(&event, (uint64_t)step);
    put_field(&event, field, contents, size);
    put_checked(&frame, &(uint64_t){(uint64_t)event.bytes.count}, sizeof(uint64_t));
    put_checked(&frame, event.bytes.at, (size_t)event.bytes.count);
    return arena->error->status == LEHR_OK && lehr_log_file_append(file, frame.bytes.at, (size_t)frame.bytes.count);
}

bool lehr_tensorboard_write(lehr_log_file *file, lehr_arena *scratch, const lehr_record *record) {
    message summary = {.arena = scratch};
    for (const lehr_result *each = record->values; each < record->values + record->count; each++) {
        message value = {.arena = scratch};
        put_field(&value, VALUE_TAG, each->name, strlen(each->name));
        put_varint(&value, VALUE_SIMPLE);
        put_bytes(&value, &(float){(float)each->value}, sizeof(float));
        put_field(&summary, SUMMARY_VALUE, value.bytes.at, (size_t)value.bytes.count);
    }
    return write_event(file, scratch, record->step, EVENT_SUMMARY, summary.bytes.at, (size_t)summary.bytes.count);
}

/* Resuming. */

static bool read_checked(FILE *stream, void *bytes, size_t size) {
    uint32_t stored;
    return fread(bytes, 1, size, stream) == size && fread(&stored, sizeof stored, 1, stream) == 1 &&
           stored == checksum(bytes, size);
}

/* Of an event that write_event wrote; false for a frame that is cut off or damaged. */
static bool read_step(FILE *stream, lehr_arena *scratch, uint64_t *step) {
    enum { STEP_OFFSET = 1 + sizeof(double) + 1 };
    uint64_t size;
    if (!read_checked(stream, &size, sizeof size) || size <= STEP_OFFSET || size > MAX_EVENT_BYTES)
        return false;
    lehr_arena_reset(scratch);
    uint8_t *event = LEHR_NEW(scratch, uint8_t, size);
    const bool is_whole = event && read_checked(stream, event, size);
    *step = 0;
    for (uint64_t i = STEP_OFFSET, shift = 0; is_whole && i < size && shift < 64; i++, shift += 7) {
        *step |= (uint64_t)(event[i] & (MORE_BYTES - 1)) << shift;
        if (event[i] < MORE_BYTES)
            break;
    }
    return is_whole;
}

static bool cut_after(const char *path, int64_t last_step, lehr_error *error) {
    FILE *stream = fopen(path, "rbe");
    if (!stream)
        return lehr_file_error(error, "read", path, errno);
    off_t kept = 0;
    lehr_arena scratch = {.error = error};
    for (uint64_t step; read_step(stream, &scratch, &step) && step <= (uint64_t)last_step;)
        kept = ftello(stream);
    if (ferror(stream))
        lehr_file_error(error, "read", path, errno);
    lehr_arena_release(&scratch);
    (void)fclose(stream);
    return error->status == LEHR_OK && (truncate(path, kept) == 0 || lehr_file_error(error, "write", path, errno));
}

/* Gives how many files there are. */
static int cut_all_after(lehr_arena *arena, const char *folder, int64_t last_step) {
    DIR *entries = opendir(folder);
    if (!entries)
        return lehr_file_error(arena->error, "read", folder, errno);
    int count = 0;
    for (const struct dirent *entry; (entry = readdir(entries));)
        if (fnmatch(LEHR_EVENT_FILES, entry->d_name, 0) == 0)
            count += cut_after(lehr_format(arena, "%s/%s", folder, entry->d_name), last_step, arena->error);
    (void)closedir(entries);
    return count;
}

/* TensorBoard reads the files in the order of their names. One that is running has seen the steps that were cut, and
 * forgets them at the start of a session. */
bool lehr_tensorboard_open(lehr_log_file *file, lehr_arena *arena, const char *folder, int64_t last_step) {
    static const uint8_t start[] = {SESSION_STATUS, SESSION_START};
    if (!lehr_make_folders(folder, FOLDER_MODE, arena->error))
        return false;
    const int earlier = cut_all_after(arena, folder, last_step);
    const char *path =
        lehr_format(arena, "%s/" FILE_PREFIX "%010lld.lehr.%06d", folder, (long long)time(NULL), earlier);
    return arena->error->status == LEHR_OK && lehr_log_file_open(file, path, "abe", arena->error) &&
           write_event(file, arena, 0, EVENT_FILE_VERSION, FILE_VERSION, strlen(FILE_VERSION)) &&
           (earlier == 0 || write_event(file, arena, last_step + 1, EVENT_SESSION_LOG, start, sizeof start));
}
