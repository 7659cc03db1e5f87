/* Text to tokens, and back. Part of liblehr_train. */
#ifndef LEHR_TOKENIZER_H
#define LEHR_TOKENIZER_H

#include "tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct lehr_tokenizer lehr_tokenizer;

/* Reads Hugging Face's tokenizer.json, given the file or its folder. It takes byte-level BPE, as GPT-2, Qwen and
 * Llama 3 have it, and BPE with byte_fallback, as Llama 2 has it. It refuses any other part by its name. */
lehr_tokenizer *lehr_read_tokenizer(lehr_context *context, const char *path);
/* Each byte is a token, and a line feed ends a document. */
lehr_tokenizer *lehr_byte_tokenizer(lehr_context *context);

/* One more than the largest id. */
int64_t lehr_vocab_size(const lehr_tokenizer *tokenizer);
/* The token that ends a document, as the tokenizer_config.json beside the file names it, or else by its usual spelling;
 * -1 if there is none. */
int64_t lehr_end_token(const lehr_tokenizer *tokenizer);

/* Resizes the i64 tensor `ids` to [T], and fills it as the `tokenizers` library does: special tokens in the text are
 * recognised, and those that the file puts around a text are added. Nothing is truncated or padded. */
lehr_status lehr_encode(lehr_tokenizer *tokenizer, const char *utf8, size_t bytes, lehr_tensor *ids);
/* The tokens' bytes, with a NUL after them, valid until the next call. They may begin or end within a character, and an
 * id that the tokenizer lacks has none. A space that the tokenizer put before a text stays. `bytes` may be NULL. Gives
 * NULL on failure. */
const char *lehr_decode(lehr_tokenizer *tokenizer, const int64_t *ids, int64_t count, size_t *bytes);

#ifdef __cplusplus
}
#endif
#endif
