/* Text to tokens, and back. Part of liblehr_train. */
#ifndef LEHR_TOKENIZER_H
#define LEHR_TOKENIZER_H

#include "tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct lehr_tokenizer lehr_tokenizer;

/* Reads Hugging Face's tokenizer.json, given the file or its folder. It supports byte-level BPE (GPT-2, Qwen, Llama 3)
 * and BPE with byte_fallback (Llama 2). Any other component is rejected by name. */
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
/* Returns the tokens' bytes with a NUL after them, valid until the next call; NULL on failure. They may begin or end in
 * the middle of a UTF-8 character, and an unknown id gives no bytes. A space that the tokenizer put before the text is
 * kept. `bytes` may be NULL. */
const char *lehr_decode(lehr_tokenizer *tokenizer, const int64_t *ids, int64_t count, size_t *bytes);

#ifdef __cplusplus
}
#endif
#endif
