/* Splits a dataset into training and held-out samples, so that each sample stays on its side when others are added,
 * removed, renamed or reordered. Stored runs depend on the hashes here, so they must never change. */
#ifndef LEHR_DATA_SPLIT_H
#define LEHR_DATA_SPLIT_H

#include <lehr/data.h>

#include "base/arena.h"

/* In rising order. */
typedef LEHR_LIST(uint64_t) lehr_hashes;

/* What a run stores about its samples. A sample's key hashes its inputs, and its number among samples with equal
 * inputs. */
typedef struct {
    bool is_by_hash;     /* a sample that is not listed is held out if its hash is low; otherwise it is trained on */
    lehr_hashes held;    /* the keys of all that are held out */
    lehr_hashes trained; /* of those that are trained on although their hash is low */
    lehr_hashes sketch;  /* the lowest hashes of inputs and targets together, which tell one dataset from another */
    uint64_t digest;     /* of all samples, in their order */
    int64_t count;
} lehr_data_split;

/* A dataset's samples, each with its side. */
typedef struct {
    lehr_context *context;
    const lehr_dataset *data;
    double fraction; /* that is to be held out */
    lehr_arena arena;
    struct lehr_keyed_sample *samples;
    bool *is_held; /* by index */
    uint64_t digest;
} lehr_sides;

/* Reads every sample, and holds out none. Release them after a failure too. */
bool lehr_open_sides(lehr_sides *sides, lehr_context *context, const lehr_dataset *data, double fraction);
void lehr_release_sides(lehr_sides *sides);

/* The fraction of `count`, rounded down. */
int64_t lehr_held_count(double fraction, int64_t count);
/* Holds out that many samples from the end. */
void lehr_hold_out_end(lehr_sides *sides);
/* Holds out each sample whose hash is in the lowest fraction of the range. Each side gets at least one sample, unless
 * the fraction rounds to none. */
void lehr_hold_out_by_hash(lehr_sides *sides);
/* Puts each sample on its stored side. A new sample may be held out only if `holds_new`. Returns how many of the
 * split's held-out samples are missing. */
int64_t lehr_recall_sides(lehr_sides *sides, const lehr_data_split *split, bool holds_new);

/* The fraction of the split's samples that the dataset still has, with the same targets. */
double lehr_surviving_share(const lehr_sides *sides, const lehr_data_split *split);
/* Adds the sides to the split, in the context's arena. Samples that are missing now stay in its lists. */
bool lehr_note_sides(const lehr_sides *sides, lehr_data_split *split);
/* In the dataset's order; NULL, and no error, if the side has no samples. */
lehr_dataset *lehr_take_side(lehr_sides *sides, bool held);

#endif
