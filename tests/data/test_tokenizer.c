#include <string.h>

#include "data/tokenizer/gpt2_words.h"
#include "data/tokenizer/tokenizer.h"
#include "support/datasets.h"

enum { SPACE_T = 256, HE, THE, AA, TWELVE, BLANK_LINE, END, MORE, STOP = -1 };

#define BYTE_LEVEL "{\"type\": \"ByteLevel\", \"add_prefix_space\": false, \"use_regex\": false}"
#define BEFORE_BYTES(split)                                                                                            \
    "{\"pre_tokenizer\": {\"type\": \"Sequence\", \"pretokenizers\": [" split ", " BYTE_LEVEL "]}}"
#define SPLIT(pattern, rest) BEFORE_BYTES("{\"type\": \"Split\", \"pattern\": {" pattern "}, " rest "}")
#define ADDED(fields) "{\"added_tokens\": [{\"id\": 262, \"content\": \"<a>\"}, {\"id\": 263, " fields "}]}"

static lehr_tokenizer *tokenizer_with(const workspace *w, const char *changes) {
    return lehr_read_tokenizer(w->context, write_tokenizer(w->files, "tokenizer.json", changes));
}

static lehr_tensor *encode(const workspace *w, lehr_tokenizer *tokenizer, lehr_span text) {
    lehr_tensor *ids = lehr_tensor_create(w->context, LEHR_I64, LEHR_SCALAR);
    expect_ok(w, lehr_take_status(w->context));
    expect_ok(w, lehr_encode(tokenizer, text.bytes, text.size, ids));
    return ids;
}

static void each_part_of_the_file_acts(void **state) {
    static const struct {
        const char *changes, *text;
        int ids[10];
    } cases[] = {
        {"{}", "", {STOP}},
        {"{}", "the the\té", {'t', HE, THE, '\t', 0xC3, 0xA9, STOP}},
        {"{}", "aaaaa", {AA, AA, 'a', STOP}},
        {"{}", "x\n\ny\n\n", {'x', '\n', '\n', 'y', BLANK_LINE, STOP}},
        {"{}", "\n\n\u180e", {'\n', '\n', 0xE1, 0xA0, 0x8E, STOP}},
        {"{}", "12<|endoftext|> t<|end", {TWELVE, END, SPACE_T, '<', '|', 'e', 'n', 'd', STOP}},
        {"{\"model\": {\"merges\": [[\"h\", \"e\"]]}}", " the", {' ', 't', HE, STOP}},
        {"{\"model\": {\"merges\": [], \"ignore_merges\": true}}", " the hen", {THE, ' ', 'h', 'e', 'n', STOP}},
        {"{\"model\": {\"vocab\": {\"th\": 263}, \"merges\": [\"t h\", \"h e\"]}}", "the", {MORE, 'e', STOP}},
        {"{\"model\": {\"vocab\": {\"th\": 263}, \"merges\": [\"h e\", \"t h\"]}}", "the", {'t', HE, STOP}},
        {"{\"pre_tokenizer\": {\"add_prefix_space\": true}}", "the<|endoftext|> the", {THE, END, THE, STOP}},
        {BEFORE_BYTES("{\"type\": \"Digits\", \"individual_digits\": true}"), "12aa", {'1', '2', AA, STOP}},
        {BEFORE_BYTES("{\"type\": \"Digits\"}"), "12\n\nx", {TWELVE, BLANK_LINE, 'x', STOP}},
        {SPLIT("\"Regex\": \"\\\\p{N}{1,3}\"", "\"behavior\": \"Isolated\""), "12123", {TWELVE, '1', '2', '3', STOP}},
        {SPLIT("\"String\": \".\"", "\"behavior\": \"Removed\""), "a.aa", {'a', AA, STOP}},
        {SPLIT("\"Regex\": \"a+\"", "\"behavior\": \"Removed\", \"invert\": true"), "a.aa", {'a', AA, STOP}},
        {"{\"normalizer\": {\"type\": \"NFC\"}}", "he\u0301\u212b.", {'h', 0xC3, 0xA9, 0xC3, 0x85, '.', STOP}},
        {"{\"normalizer\": {\"type\": \"NFKD\"}}", "\u00b9\u00b2hé", {TWELVE, HE, 0xCC, 0x81, STOP}},
        {ADDED("\"content\": \"<a>b\""), "<a><a>b", {END, MORE, STOP}},
        {ADDED("\"content\": \"x<a>\", \"normalized\": true"), "x<a>", {'x', END, STOP}},
        {ADDED("\"content\": \"##\", \"lstrip\": true"), "x \u3000## ", {'x', MORE, ' ', STOP}},
        {ADDED("\"content\": \"##\", \"rstrip\": true"), " ##\n\u00a0x", {' ', MORE, 'x', STOP}},
        {"{\"post_processor\": {\"type\": \"RobertaProcessing\", \"cls\": [\"\", 1], \"sep\": [\"\", 2]}}",
         "x",
         {1, 'x', 2, STOP}},
        {"{\"post_processor\": {\"type\": \"Sequence\", \"processors\": [{\"type\": \"TemplateProcessing\", \"single\":"
         " [{\"SpecialToken\": {\"id\": \"s\"}}, {\"Sequence\": {}}], \"special_tokens\": {\"s\": {\"ids\": "
         "[262]}}}]}}",
         "x",
         {END, 'x', STOP}},
    };
    const workspace *w = *state;
    for (int c = 0; c < LEHR_LENGTH(cases); c++) {
        const lehr_span text = {cases[c].text, strlen(cases[c].text)};
        const lehr_tensor *ids = encode(w, tokenizer_with(w, cases[c].changes), text);
        for (int i = 0; i <= lehr_tensor_count(ids); i++)
            if (cases[c].ids[i] != (i < lehr_tensor_count(ids) ? lehr_tensor_get(ids, i) : STOP))
                fail_msg("case %d, \"%s\", differs at token %d", c, cases[c].text, i);
    }
}

/* The tokens' texts, each followed by a bar. */
static const char *pieces_of(const workspace *w, lehr_tokenizer *tokenizer, const char *text) {
    const lehr_tensor *ids = encode(w, tokenizer, (lehr_span){text, strlen(text)});
    lehr_text pieces = {.arena = &w->files->arena};
    for (int64_t i = 0; i < lehr_tensor_count(ids); i++)
        lehr_append(&pieces, "%s|", lehr_decode(tokenizer, (const int64_t *)lehr_tensor_data(ids) + i, 1, NULL));
    return lehr_string(&pieces);
}

/* The second column is what `tokenizers` gives, and the third what lehr 0.1.0 gave. */
static void patterns_are_onigurumas_but_for_runs_of_0_1(void **state) {
    static const char *const cases[][4] = {
        {"\\\\p{N}{1,3}+", "11121", "1|1|12|1|", "1|1|1|2|1|"},
        {"\\\\h", "aahe", "a|a|h|e|", "aa|he|"},
        {"[a-z&&[^e]]", "he12", "h|e|12|", "he|12|"},
        {"[[:punct:]]1", "\u20ac12", "\xe2|\x82|\xac|1|2|", "\xe2|\x82|\xac|12|"},
        {"x*", "aa12", "a|a|1|2|", "aa|12|"},
        {"(?m:x.a)", "x\naa", "x|\n|a|a|", "x|\n|aa|"},
        {"^a|e$", "he\naa", "h|e|\n|a|a|", "h|e|\n|a|a|"},
        {"a\\\\b", "aa\u0301", "aa|\xcc|\x81|", "a|a|\xcc|\x81|"},
    };
    const workspace *w = *state;
    for (int c = 0; c < LEHR_LENGTH(cases); c++) {
        const char *changes =
            lehr_format(&w->files->arena, SPLIT("\"Regex\": \"%s\"", "\"behavior\": \"Isolated\""), cases[c][0]);
        assert_string_equal(pieces_of(w, tokenizer_with(w, changes), cases[c][1]), cases[c][2]);
        assert_string_equal(pieces_of(w, lehr_read_tokenizer_0_1(w->context, w->files->path), cases[c][1]),
                            cases[c][3]);
    }
}

/* In Llama 2's manner: each byte is its own id, and <s>, the mark of a space and some characters follow. */
static lehr_tokenizer *with_byte_fallback(const workspace *w, const char *steps, const char *merges) {
    lehr_text json = {.arena = &w->files->arena};
    lehr_append(
        &json,
        "{%s, 'added_tokens': [{'id': 256, 'content': '<s>'}], 'decoder': {'type': 'Sequence', 'decoders': ["
        "{'type': 'Replace', 'pattern': {'String': '▁'}, 'content': ' '}, {'type': 'ByteFallback'}]}, "
        "'model': {'byte_fallback': true, 'merges': [%s], 'vocab': {'▁': 257, 'a': 258, 'é': 259, '▁a': 260, '%s': 261",
        steps, merges, strstr(merges, "a ▁") ? "a▁" : "aé");
    for (int byte = 0; byte <= UINT8_MAX; byte++)
        lehr_append(&json, ", '<0x%02X>': %d", byte, byte);
    lehr_append(&json, "}}}");
    for (char *quote = json.chars; (quote = strchr(quote, '\''));)
        *quote = '"';
    return lehr_read_tokenizer(w->context, scratch_write_text(w->files, "tokenizer.json", json.chars));
}

static void characters_fall_back_to_their_bytes(void **state) {
#define METASPACE(rest) "'pre_tokenizer': {'type': 'Metaspace', 'replacement': '▁', " rest "}"
    static const char *const cases[][4] = {
        {"'normalizer': {'type': 'Sequence', 'normalizers': [{'type': 'Prepend', 'prepend': '▁'}, "
         "{'type': 'Replace', 'pattern': {'String': ' '}, 'content': '▁'}]}",
         "'▁ a', 'a é'", " aé<s>aaéü", " | a|é|<s>| a|aé|\xc3|\xbc|"},
        {METASPACE("'prepend_scheme': 'first', 'split': false"), "'▁ a'", "a a<s>a", " a| a|<s>|a|"},
        {METASPACE("'prepend_scheme': 'always', 'split': false"), "'a ▁'", " a a<s>a", " |a |a|<s>| |a|"},
        {METASPACE("'add_prefix_space': false"), "'a ▁'", "a a", "a| |a|"},
    };
    const workspace *w = *state;
    for (int c = 0; c < LEHR_LENGTH(cases); c++)
        assert_string_equal(pieces_of(w, with_byte_fallback(w, cases[c][0], cases[c][1]), cases[c][2]), cases[c][3]);
}

static void gpt2s_words_are_those_of_its_pattern(void **state) {
    static const char *const pieces[] = {" ", " ", "\n",     "\u3000", "a", "s", "re",
                                         "'", "é", "\u0301", "中",     "1", "²", "-"};
    const workspace *w = *state;
    lehr_pattern *pattern = lehr_compile_pattern(w->context, "", "(" LEHR_GPT2_PATTERN ")", LEHR_PATTERN_ONIGURUMA);
    lehr_random random = {.seed = 2};
    for (int round = 0; round < 2000; round++) {
        lehr_text text = {.arena = &w->files->arena};
        for (int i = 0; i <= round % 8; i++)
            lehr_append(&text, "%s", pieces[lehr_random_below(&random, LEHR_LENGTH(pieces))]);
        lehr_span match = {0};
        assert_true(lehr_next_match(pattern, (lehr_span){text.chars, text.length}, &match));
        assert_int_equal(lehr_first_gpt2_word((lehr_span){text.chars, text.length}).size, match.size);
    }
}

static void decoding_gives_any_text_back(void **state) {
    static const char *const pieces[] = {" the", "a", "he", " ", "\n", "12", "é", "中", "😀", "'s", "<|endoftext|>", ""};
    const workspace *w = *state;
    lehr_tokenizer *const tokenizers[] = {tokenizer_with(w, "{}"), lehr_byte_tokenizer(w->context)};
    lehr_random random = {.seed = 1};
    for (int round = 0; round < 400; round++) {
        lehr_span text = LITERAL("");
        for (int i = 0; i < round / 8; i++) {
            const char *piece = pieces[lehr_random_below(&random, LEHR_LENGTH(pieces))];
            text = joined_spans(w->files, text, (lehr_span){piece, *piece ? strlen(piece) : 1});
        }
        const lehr_tensor *ids = encode(w, tokenizers[round % 2], text);
        size_t size;
        const char *decoded = lehr_decode(tokenizers[round % 2], lehr_tensor_data(ids), lehr_tensor_count(ids), &size);
        assert_int_equal(size, text.size);
        assert_memory_equal(decoded, text.bytes, size);
    }
    assert_string_equal(lehr_decode(tokenizers[0], (int64_t[]){-1, THE, MORE}, 3, NULL), " the");
}

static void a_long_word_is_merged_in_good_time(void **state) {
    enum { LENGTH = 200001 };
    const workspace *w = *state;
    const char *word = memset(LEHR_NEW(&w->files->arena, char, LENGTH), 'a', LENGTH);
    const lehr_tensor *ids = encode(w, tokenizer_with(w, "{}"), (lehr_span){word, LENGTH});
    assert_shape(ids, LENGTH / 2 + 1);
    assert_true(lehr_tensor_get(ids, LENGTH / 2 - 1) == AA && lehr_tensor_get(ids, LENGTH / 2) == 'a');
}

static void the_end_token_is_the_one_that_the_config_names(void **state) {
    const workspace *w = *state;
    assert_int_equal(lehr_end_token(tokenizer_with(w, "{}")), END);
    assert_int_equal(lehr_end_token(tokenizer_with(w, ADDED("\"content\": \"#\""))), -1);
    scratch_write_text(
        w->files, "tokenizer_config.json",
        "\ufeff{\"eos_token\": {\"content\": \"#\"}, \"model_max_length\": 1000000000000000019884624838656}");
    lehr_tokenizer *tokenizer = lehr_read_tokenizer(w->context, w->files->path);
    assert_int_equal(lehr_end_token(tokenizer), '#'); /* an added token keeps its id in the vocabulary */
    assert_int_equal(lehr_vocab_size(tokenizer), MORE + 1);
}

static void what_it_cannot_do_is_named(void **state) {
    static const char *const cases[][2] = {
        {"{\"model\": {\"type\": \"WordPiece\"}}", "the model WordPiece"},
        {"{\"model\": {\"byte_fallback\": true}, \"pre_tokenizer\": null, \"decoder\": null}",
         "without the token <0x00>"},
        {"{\"model\": {\"dropout\": 0.1}}", "dropout"},
        {"{\"model\": {\"end_of_word_suffix\": \"</w>\"}}", "end_of_word_suffix"},
        {"{\"model\": {\"merges\": [\"x y\"]}}", "lacks a token of the merge \"x y\""},
        {"{\"model\": {\"vocab\": {\"x\": 99999999999}}}", "an id is no whole number"},
        {"{\"model\": null}", "it has no model"},
        {"{\"normalizer\": {\"type\": \"Sequence\", \"normalizers\": [{\"type\": \"Nmt\"}]}}", "normalizer Nmt"},
        {"{\"pre_tokenizer\": {\"type\": \"Whitespace\"}}", "the pre_tokenizer Whitespace"},
        {"{\"pre_tokenizer\": {\"type\": \"Digits\"}}", "without ByteLevel"},
        {BEFORE_BYTES(BYTE_LEVEL), "ByteLevel before another"},
        {SPLIT("\"Regex\": \"(\"", "\"behavior\": \"Isolated\""), "the pattern ("},
        {SPLIT("\"String\": \".\"", "\"behavior\": \"MergedWithNext\""), "MergedWithNext"},
        {"{\"decoder\": {\"type\": \"CTC\"}}", "the decoder CTC"},
        {ADDED("\"content\": null"), "an added token has no content"},
        {ADDED("\"content\": \"#\", \"single_word\": true"), "single_word"},
    };
    const workspace *w = *state;
    for (int c = 0; c < LEHR_LENGTH(cases); c++) {
        assert_null(tokenizer_with(w, cases[c][0]));
        assert_pending(w->context, LEHR_ERROR_FILE, "tokenizer.json", cases[c][1]);
    }
    lehr_tensor *ids = lehr_tensor_create(w->context, LEHR_I64, LEHR_SCALAR);
    assert_error(w->context, lehr_encode(tokenizer_with(w, "{}"), "caf\xe9", 4, ids), LEHR_ERROR_VALUE, "byte 3",
                 "0xE9");
}

/* Datasets of tokens. */

static void a_text_is_cut_into_tokens_whatever_its_line_ends(void **state) {
    const workspace *w = *state;
    const lehr_text_options options = {.tokenizer = tokenizer_with(w, "{}"), .max_length = 3, .pack = true};
    const char *const forms[] = {"aa the\n12 the\n", "\ufeffaa the\r\n12 the\r\n", "aa the\r12 the\r"};
    for (int i = 0; i < LEHR_LENGTH(forms); i++) {
        const lehr_dataset *data = lehr_text_dataset(w->context, scratch_write_text(w->files, "t", forms[i]), &options);
        const lehr_batch batch = all_samples(w, data);
        assert_holds(batch.inputs, AA, THE, '\n', TWELVE, THE, 0);
        assert_holds(batch.targets, THE, '\n', TWELVE, THE, '\n', LEHR_IGNORED_CLASS);
        assert_int_equal(data->classes, END + 1);
    }
    assert_null(lehr_text_dataset(w->context, scratch_write_text(w->files, "t", "a\ncaf\xe9\n"), &options));
    assert_pending(w->context, LEHR_ERROR_FILE, "t:2: the byte 0xE9 is not UTF-8");
}

static void documents_are_samples_or_are_packed(void **state) {
    enum { NO = LEHR_IGNORED_CLASS };
    const workspace *w = *state;
    const char *path = scratch_write_text(w->files, "d",
                                          "\ufeff{\"body\": \"x\", \"id\": 123456789012345678901234}\r\n \r\n"
                                          "{\"body\": \"\"}\n{\"body\": \"aa\\u0020the\\ny\"}");
    lehr_text_options options = {.tokenizer = tokenizer_with(w, "{}"), .max_length = 3, .field = "body"};
    lehr_batch batch = all_samples(w, lehr_jsonl_dataset(w->context, path, &options));
    assert_holds(batch.inputs, 'x', 0, 0, AA, THE, '\n', 'y', 0, 0);
    assert_holds(batch.targets, END, NO, NO, THE, '\n', 'y', END, NO, NO);
    options.pack = true;
    batch = all_samples(w, lehr_jsonl_dataset(w->context, path, &options));
    assert_holds(batch.inputs, 'x', END, AA, THE, '\n', 'y');
    assert_holds(batch.targets, END, AA, THE, '\n', 'y', END);
    path = scratch_write_text(w->files, "bytes", "{\"text\": \"é\"}\r{\"text\": \"ab\"}");
    assert_holds(all_samples(w, lehr_jsonl_dataset(w->context, path, NULL)).targets, 0xA9, '\n', 'b', '\n');
}

static void a_wrong_line_is_named(void **state) {
    static const char *const cases[][2] = {
        {"{\"text\": \"a\"}\n{\"id\": 1, \"body\": \"b\"}", "d:2: there is no string \"text\"; add it, or set field to "
                                                            "one of: body"},
        {"[{\"text\": \"a\"}]", "d:1: this is a JSON array"},
        {"\n{\n  \"text\": \"a\"\n}", "d:2: cannot read this as JSON"},
        {"{\"text\": \"caf\xe9\"}", "d:1: cannot read this as JSON (it is not UTF-8)"},
        {"\n", "fewer than 2 tokens"},
    };
    const workspace *w = *state;
    for (int c = 0; c < LEHR_LENGTH(cases); c++) {
        assert_null(lehr_jsonl_dataset(w->context, scratch_write_text(w->files, "d", cases[c][0]), NULL));
        assert_pending(w->context, LEHR_ERROR_FILE, cases[c][1]);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        workspace_test(each_part_of_the_file_acts),
        workspace_test(patterns_are_onigurumas_but_for_runs_of_0_1),
        workspace_test(characters_fall_back_to_their_bytes),
        workspace_test(gpt2s_words_are_those_of_its_pattern),
        workspace_test(decoding_gives_any_text_back),
        workspace_test(a_long_word_is_merged_in_good_time),
        workspace_test(the_end_token_is_the_one_that_the_config_names),
        workspace_test(what_it_cannot_do_is_named),
        workspace_test(a_text_is_cut_into_tokens_whatever_its_line_ends),
        workspace_test(documents_are_samples_or_are_packed),
        workspace_test(a_wrong_line_is_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
