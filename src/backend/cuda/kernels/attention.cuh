/* Attention that never holds more than a block of its scores.
 *
 * In each of the three kernels a block owns OWN rows of one result, 16 for each warp, and goes through the other side
 * STEP rows at a time. Forward and the gradient of q own queries; the gradients of k and v own keys. So no two blocks
 * add to one place. A head that is wider than a tile is taken in chunks of WIDTH columns, and each chunk of a result
 * has a block of its own. */
#pragma once

#include "tile.cuh"

constexpr int OWN = 16 * TILE_WARPS;

/* One head of an array. A result that nobody reads has no columns. */
template <class T> struct matrix {
    T *start;
    index rows, columns, row_stride, column_stride;
    bool is_aligned; /* its rows are whole runs of 16 aligned bytes */

    INLINE T &at(index row, index column) const { return start[row * row_stride + column * column_stride]; }
};

/* All that belongs to one head of queries. What a kernel has no use for is left empty. */
template <class T> struct head_of {
    matrix<T> q, k, v, dy;
    matrix<float> bias, delta;
    matrix<float> normalizer; /* each row's largest score, and the log of its sum of exp(score - largest) */
    matrix<T> y, dq, dk, dv;
};

struct dropout {
    int key, first_row, threshold;
    float boost;
};

/* With two STAGES, the other side's next rows are copied while these are multiplied. */
template <class T, int WIDTH, int STEP, int STAGES, bool IS_CHUNKED, bool ON_TENSOR_CORES, bool IS_CAUSAL,
          bool HAS_BIAS, bool HAS_DROPOUT>
struct attention {
    using head = head_of<T>;

    const float scale;
    const index group; /* so many heads of queries share each head of keys */
    const dropout drop;

    /* `head_at` takes the numbers of a head of queries and of its keys, each counted through all leading axes. */
    template <class HeadAt> INLINE void forward(HeadAt head_at) const {
        const place b = place_of_block(head_at(0, 0).q.rows, head_at(0, 0).v.columns, IS_CAUSAL);
        const head h = head_at(b.head, divide(b.head, group));
        const rows_tile q = first_rows();
        result y;
        float largest[2] = {-INFINITY, -INFINITY}, total[2] = {}; /* the second is this lane's share */
        keep<OWN>(q, h.q, b.first);
        stream(q.from_line(OWN), h.k, h.v, 0, keys_seen(h, b), [&](index first_key, rows_tile k, rows_tile v) {
            scores s = multiply_rows(q, h.q, b.first, k, h.k, first_key);
            UNROLLED
            for (int i = 0; i < 2; i++) {
                const index query = b.first + own_row(i);
                float now = largest[i];
                UNROLLED
                for (int j = 0; j < scores::LANE_COLUMNS; j++) {
                    s.sum[i][j] = score(h, s.sum[i][j], query, first_key + scores::column(j));
                    now = fmaxf(now, s.sum[i][j]);
                }
                now = largest_of_row(now);
                const float shift = now == -INFINITY ? 0 : now, rescale = __expf(largest[i] - shift);
                largest[i] = now;
                total[i] *= rescale;
                UNROLLED
                for (int j = 0; j < scores::LANE_COLUMNS; j++) {
                    const float weight = __expf(s.sum[i][j] - shift);
                    total[i] += weight;
                    s.sum[i][j] = weight * drop_factor(h, b.head, query, first_key + scores::column(j));
                }
                UNROLLED
                for (int j = 0; j < result::LANE_COLUMNS; j++)
                    y.sum[i][j] *= rescale;
            }
            bring_own_chunk(v, h.v, first_key, b);
            add_weighted_rows(y, s, v);
        });
        finish_copies();
        UNROLLED
        for (int i = 0; i < 2; i++) {
            const index query = b.first + own_row(i);
            const float all = sum_of_row(total[i]);
            store_row(y, i, all == 0 ? 0 : 1 / all, h.y, b);
            if (h.normalizer.columns && query < h.q.rows && b.first_column == 0 && threadIdx.x % 4 == 0) {
                h.normalizer.at(query, 0) = all == 0 ? 0 : largest[i];
                h.normalizer.at(query, 1) = all == 0 ? INFINITY : logf(all);
            }
        }
    }

    template <class HeadAt> INLINE void gradient_of_queries(HeadAt head_at) const {
        const place b = place_of_block(head_at(0, 0).q.rows, head_at(0, 0).q.columns, IS_CAUSAL);
        const head h = head_at(b.head, divide(b.head, group));
        const rows_tile q = first_rows(), dy = q.from_line(OWN);
        const statistics of_query[2] = {statistics_of(h, b.first + own_row(0)), statistics_of(h, b.first + own_row(1))};
        result dq;
        keep<OWN>(q, h.q, b.first);
        keep<OWN>(dy, h.dy, b.first);
        stream(dy.from_line(OWN), h.k, h.v, 0, keys_seen(h, b), [&](index first_key, rows_tile k, rows_tile v) {
            scores s = multiply_rows(q, h.q, b.first, k, h.k, first_key);
            scores ds = multiply_rows(dy, h.dy, b.first, v, h.v, first_key);
            UNROLLED
            for (int i = 0; i < 2; i++)
                UNROLLED
            for (int j = 0; j < scores::LANE_COLUMNS; j++)
                differentiate(s.sum[i][j], ds.sum[i][j], h, b.head, of_query[i], first_key + scores::column(j));
            bring_own_chunk(k, h.k, first_key, b);
            add_weighted_rows(dq, ds, k);
        });
        finish_copies();
        UNROLLED
        for (int i = 0; i < 2; i++)
            store_row(dq, i, scale, h.dq, b);
    }

    template <class HeadAt> INLINE void gradient_of_keys(HeadAt head_at) const {
        const place b =
            place_of_block(head_at(0, 0).k.rows, greatest(head_at(0, 0).k.columns, head_at(0, 0).v.columns), false);
        const head shared = head_at(b.head * group, b.head);
        const rows_tile k = first_rows(), v = k.from_line(OWN);
        result dk, dv;
        keep<OWN>(k, shared.k, b.first);
        keep<OWN>(v, shared.v, b.first);
        ROLLED
        for (index number = b.head * group; number < (b.head + 1) * group; number++) {
            const head h = head_at(number, b.head);
            const index begin = IS_CAUSAL ? b.first : 0;
            stream(v.from_line(OWN), h.q, h.dy, begin, h.q.rows, [&](index first_query, rows_tile q, rows_tile dy) {
                const statistics of_lane = statistics_of(h, first_query + threadIdx.x % STEP);
                scores s = multiply_rows(k, h.k, b.first, q, h.q, first_query);
                scores ds = multiply_rows(v, h.v, b.first, dy, h.dy, first_query);
                UNROLLED
                for (int j = 0; j < scores::LANE_COLUMNS; j++) {
                    const statistics of_query = of_lane.from_lane(scores::column(j), first_query);
                    UNROLLED
                    for (int i = 0; i < 2; i++)
                        differentiate(s.sum[i][j], ds.sum[i][j], h, number, of_query, b.first + own_row(i));
                }
                bring_own_chunk(q, h.q, first_query, b);
                bring_own_chunk(dy, h.dy, first_query, b);
                add_weighted_rows(dk, ds, q);
                add_weighted_rows(dv, s, dy);
            });
        }
        finish_copies();
        UNROLLED
        for (int i = 0; i < 2; i++) {
            store_row(dk, i, scale, shared.dk, b);
            store_row(dv, i, 1, shared.dv, b);
        }
    }

  private:
    /* Shared memory holds OWN rows of weights if the tensor cores are not used, and then rows of the operands. */
    static constexpr int WEIGHTS_STRIDE = STEP + 8, VECTOR = 16 / sizeof(T);
    using rows_tile = tile<T, true, WIDTH + VECTOR>;
    using scores = warp_block<16, STEP>;
    using result = warp_block<16, WIDTH>;

    static INLINE rows_tile first_rows() {
        return {shared_memory_as<T>() + (ON_TENSOR_CORES ? 0 : OWN * WEIGHTS_STRIDE)};
    }

    /* Which block this is. */

    struct place {
        index head, first, first_column;
    };

    /* Under a causal mask the last queries have the most work, so they start first. */
    static INLINE place place_of_block(index rows, index columns, bool last_first) {
        index number = blockIdx.x;
        const index chunk = IS_CHUNKED ? take_digit(number, greatest(pieces_of(columns, WIDTH), 1)) : 0;
        const index blocks = pieces_of(rows, OWN), block = take_digit(number, blocks);
        return {number, (last_first ? blocks - 1 - block : block) * OWN, chunk * WIDTH};
    }

    static INLINE int first_row_of_warp() { return threadIdx.x / WARP * 16; }
    static INLINE int own_row(int i) { return first_row_of_warp() + scores::row(i); }
    static INLINE index keys_seen(const head &h, place b) {
        return IS_CAUSAL ? least(h.k.rows, b.first + OWN) : h.k.rows;
    }

    /* Moving rows */

    template <int ROWS, int COUNT>
    static INLINE void start_copies_by(rows_tile to, const matrix<T> &from, index first_row, index first_column) {
        constexpr int ACROSS = WIDTH / COUNT;
        UNROLLED_BY(2)
        for (int i = threadIdx.x; i < ROWS * ACROSS; i += TILE_THREADS) {
            const int row = rows_tile::template spread<WIDTH>(divide(i, ACROSS)), column = modulo(i, ACROSS) * COUNT;
            if (first_row + row < from.rows && first_column + column < from.columns)
                start_copy<COUNT>(to.at(row, column), &from.at(first_row + row, first_column + column), true);
            else
                pack_at<COUNT>(to.at(row, column)) = {};
        }
    }

    template <int ROWS>
    static INLINE void start_copies(rows_tile to, const matrix<T> &from, index first_row, index first_column) {
        if (from.is_aligned)
            start_copies_by<ROWS, VECTOR>(to, from, first_row, first_column);
        else
            start_copies_by<ROWS, 1>(to, from, first_row, first_column);
    }

    static INLINE void finish_copies() {
        close_group_of_copies();
        wait_for_copies<0>();
    }

    /* Whole rows are copied once, and stay. Rows in chunks are copied by whatever needs them. */
    template <int ROWS> static INLINE void keep(rows_tile to, const matrix<T> &from, index first_row) {
        if constexpr (!IS_CHUNKED)
            start_copies<ROWS>(to, from, first_row, 0);
    }

    static INLINE void bring_own_chunk(rows_tile to, const matrix<T> &from, index first_row, place b) {
        if constexpr (IS_CHUNKED) {
            __syncthreads();
            start_copies<STEP>(to, from, first_row, b.first_column);
            finish_copies();
        }
    }

    /* Goes through the rows of two arrays from `begin` to `end`, and gives `use` each STEP of them in two tiles. */
    template <class Use>
    static INLINE void stream(rows_tile room, const matrix<T> &a, const matrix<T> &b, index begin, index end, Use use) {
        constexpr int AHEAD = (STAGES - 1) * STEP;
        int stage = 0;
        ROLLED
        for (index first = begin - AHEAD; first < end; first += STEP) {
            finish_copies(); /* and all are done with the stage that is filled next */
            if (first + AHEAD < end) {
                keep<STEP>(room.from_line(2 * stage * STEP), a, first + AHEAD);
                keep<STEP>(room.from_line((2 * stage + 1) * STEP), b, first + AHEAD);
            }
            if constexpr (STAGES == 1)
                finish_copies();
            stage ^= STAGES - 1;
            if (first >= begin)
                use(first, room.from_line(2 * stage * STEP), room.from_line((2 * stage + 1) * STEP));
        }
    }

    static INLINE void store_row(const result &r, int i, float factor, const matrix<T> &to, place b) {
        const index row = b.first + own_row(i);
        UNROLLED
        for (int j = 0; j < result::LANE_COLUMNS; j += 2) {
            const index column = b.first_column + result::column(j);
            const pack<T, 2> pair{r.sum[i][j] * factor, r.sum[i][j + 1] * factor};
            if (row >= to.rows || column >= to.columns)
                continue;
            if (to.is_aligned) {
                pack_at<2>(&to.at(row, column)) = pair;
            } else {
                to.at(row, column) = pair.at[0];
                if (column + 1 < to.columns)
                    to.at(row, column + 1) = pair.at[1];
            }
        }
    }

    /* Products */

    /* Each of the warp's own rows times each of the other side's. */
    static INLINE scores multiply_rows(rows_tile own_tile, const matrix<T> &own, index first_own, rows_tile other_tile,
                                       const matrix<T> &other, index first_other) {
        scores s;
        ROLLED
        for (index column = 0; column < (IS_CHUNKED ? own.columns : 1); column += WIDTH) {
            if constexpr (IS_CHUNKED) {
                __syncthreads();
                start_copies<OWN>(own_tile, own, first_own, column);
                start_copies<STEP>(other_tile, other, first_other, column);
                finish_copies();
            }
            s.template add_product<ON_TENSOR_CORES, WIDTH>(own_tile.from_line(first_row_of_warp()), other_tile);
        }
        return s;
    }

    /* Without the tensor cores a lane needs whole rows of weights, so they pass through shared memory. */
    static INLINE void add_weighted_rows(result &r, const scores &weights, rows_tile rows) {
        if constexpr (ON_TENSOR_CORES) {
            r.add_product_of_block(weights, rows.transposed());
        } else {
            const auto of_warp =
                tile<float, true, WEIGHTS_STRIDE>{shared_memory_as<float>()}.from_line(first_row_of_warp());
            __syncwarp();
            weights.store(of_warp);
            __syncwarp();
            r.template add_product<false, STEP>(of_warp, rows.transposed());
        }
    }

    /* The softmax */

    static INLINE float largest_of_row(float x) {
        x = fmaxf(x, __shfl_xor_sync(WHOLE_WARP, x, 1));
        return fmaxf(x, __shfl_xor_sync(WHOLE_WARP, x, 2));
    }

    static INLINE float sum_of_row(float x) {
        x += __shfl_xor_sync(WHOLE_WARP, x, 1);
        return x + __shfl_xor_sync(WHOLE_WARP, x, 2);
    }

    static INLINE bool sees(const head &h, index query, index key) {
        return query < h.q.rows && key < h.k.rows && (!IS_CAUSAL || key <= query);
    }

    INLINE float score(const head &h, float product, index query, index key) const {
        return !sees(h, query, key) ? -INFINITY : HAS_BIAS ? product * scale + h.bias.at(query, key) : product * scale;
    }

    INLINE float drop_factor(const head &h, index number, index query, index key) const {
        if constexpr (HAS_DROPOUT) {
            const unsigned row = (unsigned)drop.first_row + (unsigned)number * (unsigned)h.q.rows + (unsigned)query;
            return fn_philox(key, row, drop.key) >= drop.threshold ? drop.boost : 0;
        }
        return 1;
    }

    struct statistics {
        index query;
        float largest, log_total, delta;

        /* Each lane of the warp holds those of one query, from `first_query` on. */
        INLINE statistics from_lane(int lane, index first_query) const {
            return {first_query + lane, __shfl_sync(WHOLE_WARP, largest, lane),
                    __shfl_sync(WHOLE_WARP, log_total, lane), __shfl_sync(WHOLE_WARP, delta, lane)};
        }
    };

    static INLINE statistics statistics_of(const head &h, index query) {
        if (query >= h.q.rows)
            return {query, 0, 0, 0};
        return {query, h.normalizer.at(query, 0), h.normalizer.at(query, 1), h.delta.at(query, 0)};
    }

    /* Turns a product of q and k into its weight, and the weight's gradient into the score's. */
    INLINE void differentiate(float &product, float &gradient, const head &h, index number, statistics of,
                              index key) const {
        const float weight = __expf(score(h, product, of.query, key) - of.largest - of.log_total);
        const float factor = drop_factor(h, number, of.query, key);
        product = weight * factor;
        gradient = sees(h, of.query, key) ? weight * (gradient * factor - of.delta) : 0;
    }
};
