/* The options of the transformer models, which have the same names in C, in config.json and in a recipe. */
#ifndef LEHR_PRETRAINED_FIELDS_H
#define LEHR_PRETRAINED_FIELDS_H

#include <stddef.h>

enum { LEHR_MAX_MODEL_SIZE = 1 << 24, LEHR_MAX_LAYERS = 1024 };

/* An option of 0 would be taken for its default. */
#define LEHR_LEAST_POSITIVE 1e-30

typedef struct {
    const char *key;
    size_t offset;   /* in the options */
    double fallback; /* Transformers'; 0 where it follows from the others */
    enum { LEHR_FIELD_INTEGER, LEHR_FIELD_NUMBER, LEHR_FIELD_FLAG } type;
    double low, high;
} lehr_model_field;

/* Each ends with a NULL key. The last two are of lehr_rope_scaling. */
extern const lehr_model_field lehr_gpt2_fields[], lehr_llama_fields[], lehr_vit_fields[];
extern const lehr_model_field lehr_linear_rope_fields[], lehr_llama3_rope_fields[];

/* By lehr_llama_variant. */
extern const char *const lehr_llama_names[];

#endif
