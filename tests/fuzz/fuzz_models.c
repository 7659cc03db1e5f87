/* The files of a model, which all start with JSON: weights, checkpoints, configs, indices and tokenizers. */
#include <stdio.h>
#include <string.h>

#include <zlib.h>

#include "fuzz/harness.h"
#include "pretrained/pretrained.h"
#include "recipe/preprocessing.h"
#include "recipe/record.h"
#include "support/toy_task.h"

/* safetensors. */

/* The file is a header, a zero byte, and the data. The header's length and any checksum are set to fit. */
static const char *put_safetensors(fuzz_input in) {
    static const char key[] = "\"crc32\":\"";
    char *header = take_string(&in), *stored = strstr(header, key), checksum[sizeof "01234567"];
    (void)snprintf(checksum, sizeof checksum, "%08lx", crc32_z(0, (const Bytef *)in.file.bytes, in.file.size));
    if (stored)
        memcpy(stored + strlen(key), checksum, strnlen(stored + strlen(key), strlen(checksum)));
    const uint64_t length = strlen(header), size = sizeof length + length + in.file.size;
    char *bytes = LEHR_NEW(&in.context->arena, char, size);
    memcpy(mempcpy(mempcpy(bytes, &length, sizeof length), header, length), in.file.bytes, in.file.size);
    return put_file(in, "a.safetensors", (lehr_span){bytes, size});
}

static void add_safetensors_seed(scratch *s, unsigned options, const char *name) {
    const lehr_span file = read_span(s, name);
    uint64_t length;
    memcpy(&length, file.bytes, sizeof length);
    const char *data = file.bytes + sizeof length + length;
    const lehr_span header = joined_spans(s, lehr_span_between(file.bytes + sizeof length, data), LITERAL("\0"));
    add_seed(options, joined_spans(s, header, lehr_span_between(data, file.bytes + file.size)));
}

enum { AS_TENSORS, AS_ARRAYS, AS_RESNET, AS_GPT2, AS_LLAMA, UNMENDED, WAYS };

/* The kind of a module chooses how the names are translated. */
static lehr_module *tiny_model(lehr_context *context, const char *kind) {
    lehr_module *model = lehr_module_create(context, kind, NULL), *head = lehr_nn_linear(context, 1, 1, false);
    const bool is_resnet = strcmp(kind, "ResNet") == 0;
    lehr_add_module(model, is_resnet ? "fc" : "lm_head", head);
    if (is_resnet) {
        lehr_module *block = lehr_module_create(context, "BasicBlock", NULL);
        lehr_add_module(block, "conv1", lehr_nn_linear(context, 1, 1, false));
        lehr_add_module(model, "layer1", lehr_nn_sequential(context, &block, 1));
    } else {
        lehr_add_parameter(head, "twin", lehr_get_tensor(head, "weight"));
    }
    return model;
}

static void read_weights(fuzz_input in) {
    static const char *const kinds[] = {[AS_RESNET] = "ResNet", "GPT2LMHeadModel", "LlamaForCausalLM"};
    const unsigned way = in.options % WAYS;
    const char *path = way == UNMENDED ? put_file(in, "a.safetensors", in.file) : put_safetensors(in);
    if (way == AS_TENSORS || way == UNMENDED)
        lehr_read_safetensors(in.context, path);
    else if (way == AS_ARRAYS)
        load_some(in, lehr_array_dataset(in.context, path, NULL));
    else
        lehr_check(in.context, lehr_load_pretrained(in.context, tiny_model(in.context, kinds[way]),
                                                    &(lehr_pretrained){.weights = path}, NULL, 0));
}

#define TENSOR(name, dtype, shape, range)                                                                              \
    "'" name "':{'dtype':'" dtype "','shape':[" shape "],'data_offsets':[" range "]}"
#define WEIGHT(name, range) TENSOR(name, "F32", "1,1", range)
#define IN_BLOCK "resnet.encoder.stages.0.layers.0.layer.0.convolution.weight"

static void seed_weights(scratch *s) {
    (void)s;
    add_text_seed(AS_TENSORS, "{'__metadata__':{'a':'b'}," TENSOR("h", "F16", "2", "0,4") "," TENSOR(
                                  "b", "BOOL", "", "4,5") "," TENSOR("e", "I64", "3,0", "5,5") "}^12345");
    add_text_seed(AS_ARRAYS, "{" TENSOR("x", "BF16", "2,1", "0,4") "," TENSOR("y", "U8", "2", "4,6") "}^123456");
    add_text_seed(AS_RESNET, "{" WEIGHT("classifier.1.weight", "0,4") "," WEIGHT(IN_BLOCK, "4,8") "}^12345678");
    add_text_seed(AS_GPT2, "{" WEIGHT("_orig_mod.lm_head.twin", "0,4") "," WEIGHT("h.0.attn.bias", "4,8") "}^12345678");
    add_text_seed(AS_LLAMA, "{" WEIGHT("lm_head.weight", "0,4") "," WEIGHT("module.lm_head.twin", "4,8") "}^12341234");
    add_seed(UNMENDED, LITERAL("\2\0\0\0\0\0\0\0{}"));
}

/* Checkpoints. */

static lehr_trainer *toy_trainer(lehr_context *context, double steps) {
    lehr_trainer_options options = toy_task(context, 0);
    lehr_callback *average = lehr_ema(context, NULL);
    options.optimizer = lehr_sgd(options.model, 0.1, &(lehr_sgd_options){.momentum = 0.5});
    options.eval_data = NULL;
    options.max_duration = (lehr_time){steps, LEHR_BATCHES};
    options.callbacks = &average;
    options.callback_count = 1;
    return lehr_trainer_create(context, &options);
}

/* A step is slow, so only one option has it go on from the checkpoint. */
static void read_checkpoint(fuzz_input in) {
    lehr_trainer *trainer = toy_trainer(in.context, 2);
    if (lehr_check(in.context, lehr_load_checkpoint(trainer, put_safetensors(in))) && in.options == 1)
        lehr_check(in.context, lehr_fit(trainer));
}

static void seed_checkpoints(scratch *s) {
    lehr_context *context = open_context(LEHR_BACKEND_EAGER);
    lehr_trainer *trainer = toy_trainer(context, 1);
    require(lehr_fit(trainer) == LEHR_OK);
    require(lehr_save_checkpoint(lehr_trainer_state(trainer), scratch_path(s, "seed")) == LEHR_OK);
    lehr_context_destroy(context);
    add_safetensors_seed(s, 0, "seed");
    add_safetensors_seed(s, 1, "seed");
}

/* config.json, and the other small files. */

/* What lehr writes of a config, it must read again. */
static void read_config(fuzz_input in) {
    const lehr_pretrained origin = {.config = put_file(in, LEHR_CONFIG_FILE, in.file)};
    const lehr_model_config config = lehr_read_model_config(in.context, &origin);
    const char *text = lehr_failed(in.context) ? NULL : lehr_config_text(in.context, &config, &origin);
    if (!text)
        return;
    put_file(in, LEHR_CONFIG_FILE, (lehr_span){text, strlen(text)});
    require(lehr_read_model_config(in.context, &origin).architecture == config.architecture);
}

static void seed_configs(scratch *s) {
    (void)s;
    add_text_seed(0, "{'model_type':'gpt2','n_embd':4,'n_head':2,'n_layer':1,'n_inner':null,'attn_pdrop':0.1,"
                     "'activation_function':'gelu_new','scale_attn_weights':true,'eos_token_id':[1,2]}");
    add_text_seed(0,
                  "{'model_type':'llama','hidden_size':8,'num_attention_heads':2,'num_key_value_heads':1,'head_dim':2,"
                  "'mlp_bias':true,'pad_token_id':0,'rope_scaling':{'rope_type':'llama3','factor':8.0,'rope_theta':5,"
                  "'low_freq_factor':1,'high_freq_factor':4,'original_max_position_embeddings':16}}");
    add_text_seed(0, "{'model_type':'llama','rope_parameters':{'type':'linear','factor':2,'partial_rotary_factor':1}}");
    add_text_seed(0, "{'model_type':'resnet','layer_type':'basic','depths':[2,2,2,2],'id2label':{'0':'a'},"
                     "'num_channels':1,'embedding_size':8}");
    add_text_seed(0, "{'architecture':'resnet34','num_classes':3,'global_pool':'avg','model_args':{'in_chans':1}}");
}

static void read_index(fuzz_input in) {
    lehr_names shards = {0};
    lehr_list_shards(in.context, put_file(in, LEHR_INDEX_FILE, in.file), &shards);
    LEHR_EACH (shard, shards)
        require(**shard != '.' && !strchr(*shard, '/'));
}

static void seed_indices(scratch *s) {
    (void)s;
    add_text_seed(0, "{'weight_map':{'x':'a','y':'b','z':'a'}}");
}

static void read_preprocessing(fuzz_input in) {
    lehr_run_plan plan = {.context = in.context};
    if (lehr_read_preprocessing(&plan, put_file(in, LEHR_PREPROCESSING_FILE, in.file)))
        lehr_read_image(in.context, path_of(in, "1.png"), &plan.images);
}

static void seed_preprocessing(scratch *s) {
    write_png(s, "1.png", (test_image){2, 3, 1, .pixels = (const uint8_t *)"123456"});
    add_text_seed(0, "{'channels':3,'resize':[4,0],'crop':[2,2],'mean':[0.5],'std':[0.25],'classes':['a','b']}");
}

static void read_record(fuzz_input in) {
    lehr_run_record record = {0};
    if (lehr_parse_record(in.context, LEHR_RECORD_FILE, in.file, &record))
        lehr_record_text(in.context, &record);
}

#define HASH "'00000000000000ff'"

static void seed_records(scratch *s) {
    (void)s;
    add_text_seed(
        0, "{'version':1,'recipe':null,'settings':'a: 1','resolved':'a: 1','files':['a/b.c'],'model_file':'a/b.c',"
           "'source_digest':" HASH ",'tokenizer_digest':" HASH ",'sample_count':2,'data':{'classes':['a',[255]],"
           "'inputs':null,'targets':null,'eval_folder':'val','held_out':" HASH ",'trained':'','sketch':'',"
           "'digest':" HASH "}}");
}

/* tokenizer.json. */

/* The file is the tokenizer, and then a text and tokenizer_config.json, with zero bytes between. */
static void read_tokenizer(fuzz_input in) {
    const char *json = take_string(&in), *text = take_string(&in);
    put_file(in, "tokenizer_config.json", in.file);
    lehr_tokenizer *tokenizer =
        lehr_read_tokenizer(in.context, put_file(in, LEHR_TOKENIZER_FILE, (lehr_span){json, strlen(json)}));
    lehr_tensor *ids = tokenizer ? lehr_tensor_create(in.context, LEHR_I64, LEHR_SCALAR) : NULL;
    if (!ids || !lehr_check(in.context, lehr_encode(tokenizer, text, strlen(text), ids)))
        return;
    for (int64_t i = 0; i < lehr_tensor_count(ids); i++)
        require(lehr_tensor_get(ids, i) >= 0 && lehr_tensor_get(ids, i) < (double)lehr_vocab_size(tokenizer));
    require(lehr_end_token(tokenizer) < lehr_vocab_size(tokenizer));
    lehr_decode(tokenizer, lehr_tensor_data(ids), lehr_tensor_count(ids), NULL);
}

#define VOCAB "'vocab':{'a':0,'b':1,'\u0120':2,'ab':3,'\u0120ab':4,'aa':5,'1':6,'<u>':7}"

static void seed_tokenizers(scratch *s) {
    (void)s;
    add_text_seed(0,
                  "{'added_tokens':[{'id':8,'content':'</s>','lstrip':true,'single_word':false},{'id':9,'content':"
                  "'</','rstrip':true,'normalized':true}],'normalizer':{'type':'Sequence','normalizers':[]},"
                  "'pre_tokenizer':{'type':'ByteLevel','add_prefix_space':true},'decoder':{'type':'ByteLevel'},"
                  "'post_processor':{'type':'RobertaProcessing','cls':['',7],'sep':['',8]},'model':{'type':'BPE'," VOCAB
                  ",'merges':['a b','\u0120 ab','a a'],'unk_token':'<u>','fuse_unk':false,'dropout':null}}"
                  "^ab aaaab \u3000</s>\u00e9</ 1 ab^{'eos_token':{'content':'b'}}");
    add_text_seed(
        0, "{'pre_tokenizer':{'type':'Sequence','pretokenizers':[{'type':'Digits','individual_digits':true},"
           "{'type':'Split','pattern':{'Regex':'\\\\s+|b'},'behavior':'Isolated','invert':false},{'type':'Split',"
           "'pattern':{'String':'.'},'behavior':'Removed'},{'type':'ByteLevel','use_regex':false}]},"
           "'post_processor':{'type':'Sequence','processors':[{'type':'TemplateProcessing','single':[{"
           "'SpecialToken':{'id':'s'}},{'Sequence':{}}],'special_tokens':{'s':{'ids':[7]}}}]},'model':{" VOCAB
           ",'merges':[['a','a']],'ignore_merges':true,'byte_fallback':false}}^aa.11 aaab^{'eos_token':'a'}");
}

const fuzz_reader fuzz_readers[] = {{read_weights, seed_weights},
                                    {read_checkpoint, seed_checkpoints},
                                    {read_config, seed_configs},
                                    {read_index, seed_indices},
                                    {read_preprocessing, seed_preprocessing},
                                    {read_tokenizer, seed_tokenizers},
                                    {read_record, seed_records},
                                    {0}};
