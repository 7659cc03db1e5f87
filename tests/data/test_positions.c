/* A checkpoint may have its checksum, and still name a place at which no run can stand. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <lehr/run_folder.h>
#include <zlib.h>

#include "data/formats/safetensors.h"
#include "support/toy_task.h"
#include "support/workspace.h"
#include "train/checkpoints/checkpoint.h"

/* The header's checksum is a sum over its entries. */
static uint32_t share_of_header(const workspace *w, const char *checksum) {
    const lehr_metadata entry = {"crc32", checksum};
    return (uint32_t)strtoul(lehr_header_checksum(&w->files->arena, NULL, 0, &entry, 1), NULL, 16);
}

static const char *with_number(const workspace *w, const char *path, const char *name, int64_t number) {
    size_t size;
    char *bytes = scratch_read(w->files, path, &size), checksum[sizeof "01234567"];
    lehr_safetensors file;
    assert_true(lehr_safetensors_open(&file, w->context, path));
    char *data = bytes + file.data_start;
    LEHR_EACH (tensor, file.tensors)
        if (strcmp(tensor->name, name) == 0)
            memcpy(data + tensor->begin, &number, sizeof number);
    (void)snprintf(checksum, sizeof checksum, "%08lx", crc32_z(0, (Bytef *)data, (size_t)(bytes + size - data)));
    const char *old = lehr_safetensors_metadata(&file, "crc32");
    const char *of_header = lehr_safetensors_metadata(&file, LEHR_HEADER_CHECKSUM_KEY);
    const uint32_t sum =
        (uint32_t)strtoul(of_header, NULL, 16) - share_of_header(w, old) + share_of_header(w, checksum);
    memcpy(strstr(bytes + sizeof(uint64_t), old), checksum, sizeof checksum - 1);
    (void)snprintf(checksum, sizeof checksum, "%08x", sum);
    memcpy(strstr(bytes + sizeof(uint64_t), of_header), checksum, sizeof checksum - 1);
    lehr_safetensors_close(&file);
    return scratch_write(w->files, "changed", bytes, size);
}

static void an_impossible_position_changes_nothing(void **state) {
    static const struct {
        const char *name;
        int64_t bits;
    } cases[] = {{"position/sample_in_epoch", -1}, {"position/step", INT64_MAX}, {"position/seconds", -1}};
    const workspace *w = *state;
    const lehr_trainer_options options = toy_task(w->context, 0.1);
    lehr_trainer *trainer = lehr_trainer_create(w->context, &options);
    const char *path = scratch_path(w->files, "saved");
    expect_ok(w, lehr_save_checkpoint(lehr_trainer_state(trainer), path));
    expect_ok(w, lehr_load_checkpoint(trainer, with_number(w, path, "position/step", 2)));
    for (int c = 0; c < LEHR_LENGTH(cases); c++) {
        assert_error(w->context, lehr_load_checkpoint(trainer, with_number(w, path, cases[c].name, cases[c].bits)),
                     LEHR_ERROR_FILE, cases[c].name, "where no run can stand");
        assert_int_equal(lehr_trainer_state(trainer)->position.step, 2);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {workspace_test(an_impossible_position_changes_nothing)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
