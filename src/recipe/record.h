/* A run's record: everything besides the weights that is needed to use them. It is stored in the run's folder and in
 * each of its checkpoints, and eval, predict and resume rely on it. docs/results.md describes the format, which every
 * later release must read. */
#ifndef LEHR_RECIPE_RECORD_H
#define LEHR_RECIPE_RECORD_H

#include "data/split.h"
#include "pretrained/pretrained.h"

#define LEHR_RECORD_FILE "run_record.json"

/* Pixels are bytes that reach the model scaled to [0, 1]. */
typedef enum { LEHR_UNKNOWN_INPUTS, LEHR_PIXEL_INPUTS, LEHR_NUMBER_INPUTS } lehr_input_kind;

typedef struct {
    /* Settings as YAML. Each is NULL if it is not known. */
    const char *recipe;   /* the recipe's file, when the run last started */
    const char *settings; /* those with the arguments applied */
    const char *resolved; /* those with the defaults too */

    lehr_run_files files;      /* the config, the tokenizer, the model's source and so on */
    const char *model_file;    /* which of those is the model's .c file; NULL if none is */
    uint64_t source_digest;    /* of that and its headers; 0 if it is not known */
    uint64_t tokenizer_digest; /* 0 if bytes are the tokens */
    bool reads_as_0_1;         /* its data files are parsed as release 0.1 parsed them */

    /* Until its data has been read, a migrated record has only `split.count`: the number of training samples, or 0. */
    bool knows_data;
    const char *const *class_names, *const *input_names, *const *target_names; /* each ended by NULL, or NULL */
    const char *eval_folder; /* the subfolder of images that was found to be the evaluation set; else NULL */
    lehr_input_kind inputs;
    bool has_complex_targets;
    lehr_data_split split;

    /* Where it was found, which is not stored. */
    const char *name;       /* a folder or a checkpoint */
    const char *folder;     /* that holds its files on this rank, while the plan is being built */
    const char *weights;    /* its final ones, or else those of the checkpoint; NULL if it has none yet */
    const char *checkpoint; /* the latest, or the one that was named; NULL if there is none */
    lehr_position position; /* of that */
    bool is_from_checkpoint, is_folder_temporary;
} lehr_run_record;

/* The text of LEHR_RECORD_FILE, in the context's arena; NULL on failure. */
const char *lehr_record_text(lehr_context *context, const lehr_run_record *record);
/* Fills in what is stored, but for the bytes of the files. `path` is for messages. */
bool lehr_parse_record(lehr_context *context, const char *path, lehr_span text, lehr_run_record *record);

/* NULL unless the record has that file, with its bytes. */
const lehr_run_file *lehr_record_file(const lehr_run_record *record, const char *name);
/* Its path on this rank; likewise NULL. */
const char *lehr_record_path(lehr_arena *arena, const lehr_run_record *record, const char *name);
/* 0 for a file that is NULL. */
uint64_t lehr_file_digest(const lehr_run_file *file);

#endif
