/* Files that people write: tables, JSONL, chat templates and plain text. And a run's logs, which a resume reads. */
#include <string.h>

#include "base/files.h"
#include "data/table/frame.h"
#include "fuzz/harness.h"
#include "train/logs/logs.h"

/* CSV. */

enum { NO_HEADER = 1, REAL_TARGETS = 2, NAMED = 4, SHAPED = 8, AS_EVALUATION = 16 };

static void read_table(fuzz_input in) {
    const lehr_dataset like = {
        .name = "the training set", .classes = 2, .class_names = NAMES("cat", "d\"g"), .input_names = NAMES("b", "a")};
    const lehr_csv_options options = {
        .targets = in.options & NAMED ? NAMES("y") : NULL,
        .input_shape = in.options & SHAPED ? LEHR_INTS(1, 2) : LEHR_SCALAR,
        .real_targets = in.options & REAL_TARGETS,
        .no_header = in.options & NO_HEADER,
    };
    const char *path = put_file(in, "t.csv", in.file);
    load_some(in, lehr_csv_dataset(in.context, path, in.options & AS_EVALUATION ? &like : NULL, &options));
}

static void seed_tables(scratch *s) {
    (void)s;
    add_text_seed(0, "\ufeffTitle,,\r\n\r\n,a,y\r\n0, -1.5e2 ,dog\r\n1,True,Cat.\r\n");
    add_text_seed(NAMED | SHAPED, "y;'a\n''b''';c\n2;1,5;0,001\n0;' 3';4\u00a0\n");
    add_text_seed(NO_HEADER | REAL_TARGETS, "1\t2.5\r3\t4\r");
    add_text_seed(0, "index,a,a,y\nr1,1,2,3,-1.0,\nr2,2,3,4,-1,\n");
    add_text_seed(AS_EVALUATION, "a|b|y\n1|2|cat\n3|4|'d''g'");
    add_seed(0, LITERAL("\xfe\xff\0a\0,\0y\0\n\0\x31\0,\xd8\x3d\xde\x00"));
}

static void read_frame(fuzz_input in) {
    const lehr_frame_options options = {.task = (lehr_task)(in.options / 2 % 4),
                                        .decimal = LEHR_NO_CONVENTION,
                                        .date_order = LEHR_NO_CONVENTION,
                                        .no_header = in.options & NO_HEADER};
    lehr_frame *frame = lehr_read_frame(in.context, put_file(in, "t.csv", in.file), NULL, &options);
    const lehr_dataset *data = frame ? lehr_frame_dataset(frame) : NULL;
    if (!data || !lehr_fit_schema(frame, data, 3) || !lehr_bind_frame(frame))
        return;
    load_some(in, data);
    const char *text = lehr_schema_text(in.context, frame->schema);
    require(text && lehr_parse_schema(in.context, "its own schema", lehr_span_of(text)));
}

static void seed_frames(scratch *s) {
    (void)s;
    add_text_seed(0,
                  ";a;a;when;ok;y\n0;1.234,5 \u20ac;x;31.01.2024 8:30 pm;yes;p\n1;(2);x;Jan 2, 2024;no;q\n2;-;;;;q\n");
    add_text_seed(NO_HEADER, "007,5%,1.5\n007,1e1%,'1,234.5'\n");
}

/* Text and JSONL. */

static lehr_text_options text_options_of(unsigned bits) {
    return (lehr_text_options){.max_length = 1 + bits % 8, .min_length = bits / 8 % 4, .pack = bits / 32 % 2};
}

static void read_text(fuzz_input in) {
    const lehr_text_options options = text_options_of(in.options);
    load_some(in, lehr_text_dataset(in.context, put_file(in, "t.txt", in.file), &options));
}

static void seed_texts(scratch *s) {
    (void)s;
    add_text_seed(4, "\ufeffone\r\ntwo\rthree\n");
    add_seed(32, LITERAL("\xff\xfe\0\0a\0\0\0\r\0\0\0"));
}

static void read_documents(fuzz_input in) {
    const lehr_text_options options = text_options_of(in.options);
    load_some(in, lehr_jsonl_dataset(in.context, put_file(in, "t.jsonl", in.file), &options));
}

static void seed_documents(scratch *s) {
    (void)s;
    add_text_seed(2, "{'text': 'a\\u0000\\nb\u00e9'}\r\n \n\ufeff{'id': [1e3, {}], 'b': 'x', 'text': ''}\n");
    add_text_seed(35, "{'text':'ab'}\r{'text':'c'}");
}

/* The file is a chat template, a zero byte, and conversations. */
static void read_conversations(fuzz_input in) {
    const lehr_chat_options options = {put_file(in, "t.jinja", lehr_span_of(take_string(&in))), .date = "2025-01-31"};
    lehr_chat_template *chat = lehr_read_chat_template(in.context, lehr_byte_tokenizer(in.context), &options);
    load_some(in, lehr_chat_dataset(in.context, put_file(in, "t.jsonl", in.file), chat, 0));
}

static void seed_conversations(scratch *s) {
    (void)s;
    add_text_seed(0,
                  "{#- a #}{% set n = namespace(i=0, l=[1, {'k': none}]) %}{{ strftime_now('%d') ~ tools | tojson }}\n"
                  "{%- for m in messages[::1] if m.role in ('user', 'assistant') %}{% set n.i = n.i * 2 - 1 %}\n"
                  "  {% if loop.first or m.x is not defined %}{{ m['role'][0] | upper + '\\u00e9' }}"
                  "{% elif n.i % 2 >= 1 %}{% continue %}{% endif +%}{{ m.content.split(',')[-1] | trim }}"
                  "{{ eos_token }}{% endfor %}{{ range(3) | join('') if add_generation_prompt }}^"
                  "{'tools': [0.5], 'messages': [{'role': 'user', 'content': 'a,b'}, "
                  "{'role': 'assistant', 'content': ' c'}]}");
}

/* Logs. */

/* TensorBoard's masked CRC-32C follows the bytes. */
static char *put_checked(char *to, const void *bytes, size_t size) {
    uint32_t crc = UINT32_MAX;
    for (size_t i = 0; i < 8 * size; i++)
        crc = crc >> 1 ^ ((crc ^ ((const uint8_t *)bytes)[i / 8] >> i % 8) & 1 ? 0x82F63B78 : 0);
    crc = (~crc >> 15 | ~crc << 17) + 0xA282EAD8;
    return mempcpy(mempcpy(to, bytes, size), &crc, sizeof crc);
}

/* The file is metrics.jsonl, a zero byte, and an event of TensorBoard. The option is the last step to keep. */
static void resume_logs(fuzz_input in) {
    enum { FRAME_BYTES = sizeof(uint64_t) + 2 * sizeof(uint32_t) };
    const char *lines = take_string(&in), *events = path_of(in, LEHR_TENSORBOARD_FOLDER);
    char *frame = LEHR_NEW(&in.context->arena, char, FRAME_BYTES + in.file.size);
    put_checked(put_checked(frame, &(uint64_t){in.file.size}, sizeof(uint64_t)), in.file.bytes, in.file.size);
    require(lehr_make_folders(events, 0700, &in.context->error));
    put_file(in, LEHR_JSONL_FILE, (lehr_span){lines, strlen(lines)});
    put_file(in, LEHR_TENSORBOARD_FOLDER "/events.out.tfevents.0.lehr.0",
             (lehr_span){frame, FRAME_BYTES + in.file.size});
    lehr_run_logs logs;
    lehr_run_logs_open(&logs, path_of(in, "."), in.options, &in.context->error);
    lehr_run_logs_close(&logs);
    require(lehr_remove_tree(events, &in.context->error));
}

static void seed_logs(scratch *s) {
    (void)s;
    add_text_seed(
        2, "{'step':1,'loss/train':0.5}\nnote\n{'step':2,'=a,\\'b':null}\n{'step':3}\n{'st^\t12345678\x10\x81\x01");
}

const fuzz_reader fuzz_readers[] = {{read_table, seed_tables},
                                    {read_frame, seed_frames},
                                    {read_text, seed_texts},
                                    {read_documents, seed_documents},
                                    {resume_logs, seed_logs},
                                    {read_conversations, seed_conversations},
                                    {0}};
