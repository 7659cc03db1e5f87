/* Philox 4x32-10, from Salmon, Moraes, Dror and Shaw, "Parallel Random Numbers: As Easy as 1, 2, 3" (2011). */
#ifndef LEHR_BASE_PHILOX_H
#define LEHR_BASE_PHILOX_H

#include <stdint.h>

typedef struct {
    uint32_t word[4];
} lehr_philox_block;

/* Turns a counter into 128 random bits. The key's low half is the paper's first key word. */
static inline lehr_philox_block lehr_philox(lehr_philox_block x, uint64_t key) {
    uint32_t key0 = (uint32_t)key, key1 = (uint32_t)(key >> 32);
    for (int round = 0; round < 10; round++) {
        const uint64_t a = UINT64_C(0xD2511F53) * x.word[0], b = UINT64_C(0xCD9E8D57) * x.word[2];
        x = (lehr_philox_block){
            {(uint32_t)(b >> 32) ^ x.word[1] ^ key0, (uint32_t)b, (uint32_t)(a >> 32) ^ x.word[3] ^ key1, (uint32_t)a}};
        key0 += 0x9E3779B9;
        key1 += 0xBB67AE85;
    }
    return x;
}

#endif
