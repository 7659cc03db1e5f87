#include "machine/traffic.h"

#include "machine/block.h"

enum { BANKS = 32, WORD = 4, SECTOR = 32 };

/* Returns the number's place in the set, which it joins if it is new. */
static int place_in(uint64_t *set, int *count, uint64_t number) {
    for (int i = *count - 1; i >= 0; i--)
        if (set[i] == number)
            return i;
    set[*count] = number;
    return (*count)++;
}

/* Lanes that want the same word share it. A wide lane covers a row of banks that no other covers only in part. */
static int passes_of(const uint64_t *address, uint32_t lanes, uint32_t piece) {
    uint64_t pieces[SIM_LANES];
    int count = 0, of_bank[BANKS] = {0}, most = 0;
    SIM_EACH_BIT(l, lanes) { place_in(pieces, &count, address[l] / piece); }
    for (int i = 0; i < count; i++) {
        const int passes = ++of_bank[pieces[i] * piece / WORD % BANKS];
        most = SIM_MAX(most, passes);
    }
    return most;
}

void sim_count_shared(sim_traffic *traffic, const uint64_t *address, uint32_t lanes, uint32_t size) {
    const uint32_t piece = SIM_MAX(size, WORD), together = BANKS * WORD / piece;
    for (uint32_t first = 0; first < SIM_LANES; first += together) {
        const int passes = passes_of(address, lanes & SIM_ALL_LANES >> (SIM_LANES - together) << first, piece);
        traffic->shared_accesses += passes > 0;
        traffic->conflicts += SIM_MAX(passes - 1, 0);
    }
}

void sim_count_global(sim_traffic *traffic, const uint64_t *address, uint32_t lanes, uint32_t size) {
    uint64_t sectors[SIM_LANES];
    uint32_t used[SIM_LANES] = {0}; /* a bit for each byte */
    int count = 0;
    SIM_EACH_BIT(l, lanes) {
        used[place_in(sectors, &count, address[l] / SECTOR)] |= ((1U << size) - 1) << address[l] % SECTOR;
    }
    traffic->sectors += count;
    for (int i = 0; i < count; i++) {
        traffic->whole_sectors += used[i] == UINT32_MAX;
        traffic->used_bytes += __builtin_popcount(used[i]);
    }
}
