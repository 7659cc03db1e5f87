/* A contraction: product[batch, m, n] = sum over k of A[batch, m, k] * B[batch, n, k], and then its epilogue.
 *
 * Generated functions say where each element of A and B lies, so matmul and the three convolutions are one kernel. A
 * block makes one tile of the product. It streams slices of both operands through shared memory, leaves the tile there,
 * and runs the epilogue on it. A long sum with few tiles is split: one launch stores its parts, and a second adds them
 * in order and runs the epilogue. */
#pragma once

#include "loop.cuh"
#include "tile.cuh"

template <class T> constexpr int SLICE_TERMS = 64 / sizeof(T);

/* What a line or a term adds to an element's offset, and to its position in each window of a convolution. */
template <int WINDOWS> struct share {
    index offset, window[WINDOWS + 1];

    INLINE share operator+(share other) const {
        other.offset += offset;
        UNROLLED
        for (int i = 0; i < WINDOWS; i++)
            other.window[i] += window[i];
        return other;
    }
};

/* Where an element lies in its buffer. One in a convolution's padding does not exist, and counts as 0. */
struct element {
    index offset;
    bool exists;

    /* It lies at position / divisor along the window's axis, if that is whole and the position is before `end`. */
    INLINE void add_window(index position, index divisor, index end, index stride) {
        exists = exists && is_within(position, end) && modulo(position, divisor) == 0;
        offset += divide(position, divisor) * stride;
    }
};

struct without_windows {
    INLINE element operator()(share<0> at) const { return {at.offset, true}; }
};

/* An operand in global memory. Its element at a line and a term is locate(of_line(line) + of_term(term)). */
template <class T, class OfLine, class OfTerm, class Locate> struct source {
    const T *buffer;
    OfLine of_line;
    OfTerm of_term;
    Locate locate;
};

template <class T, class OfLine, class OfTerm, class Locate>
INLINE source<T, OfLine, OfTerm, Locate> source_in(const T *buffer, OfLine of_line, OfTerm of_term, Locate locate) {
    return {buffer, of_line, of_term, locate};
}

/* How slices of LINES lines are copied: in runs along the terms or along the lines, and WIDTH elements at a time. */
template <class T, int LINES, bool ALONG_TERMS, int WIDTH> struct copies {
    static constexpr int SLICE = SLICE_TERMS<T>, RUN = ALONG_TERMS ? SLICE : LINES, RUNS = LINES * SLICE / RUN;
    static constexpr int STRIDE = ALONG_TERMS ? SLICE + SLICE / 4 : LINES + 8;
    static constexpr int lines = LINES, elements = RUNS * STRIDE;
    using slice = tile<T, ALONG_TERMS, STRIDE>;

    /* A thread keeps its place along the run, and takes one run in each round. */
    static constexpr int ACROSS = RUN / WIDTH, AT_ONCE = TILE_THREADS / ACROSS;
    static constexpr int ROUNDS = (RUNS + AT_ONCE - 1) / AT_ONCE;
    static INLINE int along() { return threadIdx.x % ACROSS * WIDTH; }
    static INLINE int run_in(int round) {
        const int first = threadIdx.x / ACROSS;
        return (AT_ONCE % 8 == 0 ? slice::template spread<RUN>(first) : first) + round * AT_ONCE;
    }
    static INLINE bool takes_part_in(int round) {
        return (TILE_THREADS % ACROSS == 0 || run_in(0) < AT_ONCE) && (RUNS % AT_ONCE == 0 || run_in(round) < RUNS);
    }

    /* Returns a function that starts the copies of the terms from k on. It gives zeros for the terms from `end` on, and
     * for the lines from `count` on. */
    template <class Source> static INLINE auto copier(const Source &from, index first_line, index count) {
        const auto of_line = [=](int round) {
            return from.of_line(first_line + (ALONG_TERMS ? run_in(round) : along()));
        };
        constexpr int KEPT = ALONG_TERMS && ROUNDS <= 4 ? ROUNDS : 1; /* lines whose shares stay in registers */
        struct {
            decltype(of_line(0)) of_line[KEPT];
        } kept;
        UNROLLED
        for (int round = 0; round < KEPT; round++)
            kept.of_line[round] = of_line(round);
        return [=](slice to, index k, index end) {
            const auto of_own_term = from.of_term(k + along());
            UNROLLED_BY(ROUNDS <= 4 ? ROUNDS : 2)
            for (int round = 0; round < ROUNDS && takes_part_in(round); round++) {
                const int line = ALONG_TERMS ? run_in(round) : along(), term = ALONG_TERMS ? along() : run_in(round);
                const element e = from.locate(!ALONG_TERMS     ? kept.of_line[0] + from.of_term(k + term)
                                              : KEPT == ROUNDS ? kept.of_line[round % KEPT] + of_own_term
                                                               : of_line(round) + of_own_term);
                const bool exists = e.exists && k + term < end && first_line + line < count;
                start_copy<WIDTH>(to.at(line, term), from.buffer + (exists ? e.offset : 0), exists);
            }
        };
    }
};

struct product_sizes {
    index batches, rows, columns, terms;
    /* If not 0, so many neighbouring rows, and so many terms, lie at one position of all windows. A slice that holds
     * nothing but padding is then skipped. */
    index rows_per_position, terms_per_position;
};

enum product_phase { WHOLE_SUM, PARTS, TOTAL_OF_PARTS };

/* How one launch cuts the work. */
struct product_cut {
    index phase;
    index rows_per_block; /* a tile's, or for TOTAL_OF_PARTS fewer */
    index terms_per_part; /* a whole number of slices */
    float *parts;         /* [part, batch, row, column] */
};

template <class A, class B, int WARP_COLUMNS, int STAGES, bool ON_TENSOR_CORES, int SHARED_BYTES> struct contraction {
    using T = typename A::slice::type;
    static constexpr int SLICE = SLICE_TERMS<T>, STAGE = A::elements + B::elements;
    static constexpr int ROWS = A::lines, COLUMNS = B::lines, WARP_ROWS = ROWS * COLUMNS / WARP_COLUMNS / TILE_WARPS;
    using result_tile = tile<float, true, COLUMNS + 8>; /* it takes the place of the slices */
    static_assert(sizeof(T) * STAGES * STAGE <= SHARED_BYTES && 4 * ROWS * (COLUMNS + 8) <= SHARED_BYTES);

    const product_sizes size;
    const product_cut cut;
    region block; /* its rows are those of one batch */
    index batch, part;

    INLINE contraction(product_sizes size, product_cut cut) : size(size), cut(cut) {
        const index row_blocks = pieces_of(size.rows, cut.rows_per_block);
        part = blockIdx.x;
        block.column_begin = take_digit(part, pieces_of(size.columns, COLUMNS)) * COLUMNS;
        block.column_end = least(block.column_begin + COLUMNS, size.columns);
        batch = block.number = take_digit(part, size.batches * row_blocks);
        block.row_begin = take_digit(batch, row_blocks) * cut.rows_per_block;
        block.row_end = least(block.row_begin + cut.rows_per_block, size.rows);
    }

    /* For the epilogue. */
    INLINE float &at(index m, index n) const {
        return *result_tile{shared_memory_as<float>()}.at(m - block.row_begin, n - block.column_begin);
    }

    /* Returns whether the block holds whole sums, on which the epilogue is to run. */
    template <class SourceA, class SourceB> INLINE bool compute(const SourceA &a, const SourceB &b) const {
        if (cut.phase == TOTAL_OF_PARTS)
            add_parts();
        else
            multiply(a, b);
        __syncthreads();
        if (cut.phase == PARTS)
            each_element([&](index m, index n) { *place_in_parts(part, m, n) = at(m, n); });
        return cut.phase != PARTS;
    }

  private:
    static INLINE typename A::slice a_slice(int stage) { return {shared_memory_as<T>() + stage * STAGE}; }
    static INLINE typename B::slice b_slice(int stage) { return {a_slice(stage).start + A::elements}; }

    template <class Source> INLINE bool is_padding(const Source &a, index k) const {
        return size.terms_per_position > 0 &&
               divide(k, size.terms_per_position) ==
                   divide(least(k + SLICE, size.terms) - 1, size.terms_per_position) &&
               !a.locate(a.of_line(block.row_begin) + a.of_term(k)).exists;
    }

    /* Slice s is multiplied while the next STAGES - 1 are on their way. */
    template <class SourceA, class SourceB> INLINE void multiply(const SourceA &a, const SourceB &b) const {
        const auto copy_a = A::copier(a, block.row_begin, size.rows);
        const auto copy_b = B::copier(b, block.column_begin, size.columns);
        const bool is_one_position =
            size.rows_per_position > 0 &&
            divide(block.row_begin, size.rows_per_position) == divide(block.row_end - 1, size.rows_per_position);
        const int warp = threadIdx.x / WARP;
        const int first_row = warp / (COLUMNS / WARP_COLUMNS) * WARP_ROWS;
        const int first_column = warp % (COLUMNS / WARP_COLUMNS) * WARP_COLUMNS;
        const bool has_work =
            block.row_begin + first_row < block.row_end && block.column_begin + first_column < block.column_end;
        warp_block<WARP_ROWS, WARP_COLUMNS> mine;
        index k = part * cut.terms_per_part;
        const index end = k + least(cut.terms_per_part, size.terms - k);
        ROLLED
        for (index s = 1 - STAGES, started = 0; k < end || greatest(s, 0) < started; s++) {
            wait_for_copies<STAGES - 2>(); /* slice s is here, and all are done with the one before it */
            ROLLED
            while (k < end && is_one_position && is_padding(a, k))
                k += SLICE;
            if (k < end) {
                const int stage = modulo(started++, STAGES);
                copy_a(a_slice(stage), k, end);
                copy_b(b_slice(stage), k, end);
                k += SLICE;
            }
            close_group_of_copies();
            if (s >= 0 && s < started && has_work) {
                const int stage = modulo(s, STAGES);
                mine.template add_product<ON_TENSOR_CORES, SLICE>(a_slice(stage).from_line(first_row),
                                                                  b_slice(stage).from_line(first_column));
            }
        }
        wait_for_copies<0>();
        if (has_work)
            mine.store(result_tile{result_tile{shared_memory_as<float>()}.at(first_row, first_column)});
    }

    template <class Visit> INLINE void each_element(Visit visit) const {
        ROLLED
        for (int i = threadIdx.x; i < (block.row_end - block.row_begin) * COLUMNS; i += TILE_THREADS)
            if (block.column_begin + modulo(i, COLUMNS) < block.column_end)
                visit(block.row_begin + divide(i, COLUMNS), block.column_begin + modulo(i, COLUMNS));
    }

    INLINE float *place_in_parts(index p, index m, index n) const {
        return cut.parts + (((p * size.batches + batch) * size.rows + m) * size.columns + n);
    }

    INLINE void add_parts() const {
        each_element([&](index m, index n) {
            const index parts = pieces_of(size.terms, cut.terms_per_part);
            float total = 0;
            UNROLLED_BY(4)
            for (index p = 0; p < parts; p++)
                total += *place_in_parts(p, m, n);
            at(m, n) = total;
        });
    }
};
