#include <string.h>

#include "data/release_0_1.h"
#include "support/datasets.h"

static lehr_dataset *table_of(const workspace *w, const char *text, const lehr_dataset *like,
                              lehr_csv_options options) {
    return lehr_csv_dataset(w->context, scratch_write_text(w->files, "t.csv", text), like, &options);
}

static void each_way_to_save_it_gives_the_same_table(void **state) {
    static const char *const forms[] = {
        "a,b,kind\n1.5,-2,dog\n0.001,1,cat\n3,0,dog\n",
        "\ufeffa,b,kind\r\n1.5,-2,dog\r\n1e-3,True,cat\r\n+3,FALSE,dog",
        "a,b,kind\r1.5,-2,dog\r.001,1,cat\r3.,0,dog\r",
        "sep=;\na;b;kind\n1,5;-2;dog\n0,001;1;cat\n3;0;dog\n",
        "a\tb\tkind\n1.5\t-2\tdog\n\n0.001\t1\tcat\n\t\t\n3\t0\tdog\n",
        "\"a\",\"b, \"\"big\"\"\nand wide\",\"kind\"\n\"1,5\",\"-2\",\"dog\"\n\"0,001\",1,\"cat\"\n3,0,dog\n",
        "My pets,,\n,,\nExported on May 1, 2020\n\na, b, kind\n1.5 , -2, dog\u00a0\n0.001, 1, \"cat\"\n3, 0, dog\n",
        ",a,b,kind\n0,1.5,-2,dog\n1,0.001,1,cat\n2,3,0,dog\n",
        "a,b,kind,\n1.5,-2,dog,\n0.001,1,cat,\n3,0,dog,\n",
        "a,b,kind\n1.5,-2,dog,\n0.001,1,cat,\n3,0,dog,\n",
        "a,b,kind,\n1.5,-2,dog,\n0.001,1,cat\n3,0,dog,\n",
        "a,b,kind,Unnamed: 3\n1.5,-2,dog,\n0.001,1,cat,\n3,0,dog,\n",
        "0,1,2\n1.5,-2,dog\n0.001,1,cat,,\n3,0,dog\n",
        ",0,1,kind\n0,1.5,-2,dog\n1,0.001,1,cat\n2,3,0,dog\n",
        ",Unnamed: 0.1,Unnamed: 0,a,b,kind\n0,0,0,1.5,-2,dog\n1,1,1,0.001,1,cat\n2,2,2,3,0,dog\n",
        ",,,,a,b,kind\nx,0,0,0,1.5,-2,dog\nx,1,0,0,0.001,1,cat\ny,0,0,0,3,0,dog\n",
        "level_0,index,a,b,kind,__index_level_0__\n0,7,1.5,-2,dog,0\n1,2,0.001,1,cat,1\n2,7,3,0,dog,2\n",
        "Id,a,b,kind\n1,1.5,-2,dog\n2,0.001,1,cat\n5,3,0,dog\n",
        "\"\",\"X\",...1,a,b,kind\n\"1\",1,1,1.5,-2,dog\n\"2\",2,2,0.001,1,cat\n\"3\",3,3,3,0,dog\n",
        "\"a\"\t\"b\"\t\"kind\"\n\"1\"\t1.5\t-2\t\"dog\"\n\"2\"\t0.001\t1\t\"cat\"\n\"3\"\t3\t0\t\"dog\"\n",
        "a,b,kind\nRex,1.5,-2,dog\nTom,0.001,1,cat\nLaika,3,0,dog\n",
        "index,X,kind\n1.5,-2,dog\n0.001,1,cat\n3,0,dog\n",
    };
    const workspace *w = *state;
    for (int i = 0; i < LEHR_LENGTH(forms); i++) {
        const lehr_dataset *data = table_of(w, forms[i], NULL, (lehr_csv_options){0});
        const lehr_batch batch = all_samples(w, data);
        assert_shape(batch.inputs, 3, 2);
        assert_holds(batch.inputs, 1.5, -2, 0.001, 1, 3, 0);
        assert_holds(batch.targets, 1, 0, 1);
        assert_true(data->classes == 2 && strcmp(data->class_names[1], "dog") == 0);
    }
}

static void options_choose_the_columns(void **state) {
    const workspace *w = *state;
    const char *text = "label,id,p,q\n7,x,1,2\n2.0,y,3,4\n";
    const lehr_dataset *data = table_of(
        w, text, NULL,
        (lehr_csv_options){.targets = NAMES("label"), .inputs = NAMES("q", "p"), .input_shape = LEHR_INTS(1, 2)});
    lehr_batch batch = all_samples(w, data);
    assert_shape(batch.inputs, 2, 1, 2);
    assert_holds(batch.inputs, 2, 1, 4, 3);
    assert_holds(batch.targets, 7, 2);
    assert_true(data->classes == 8 && !data->class_names);

    batch = all_samples(
        w, table_of(w, "1,2,3.5\n4,5,6\n", NULL,
                    (lehr_csv_options){.targets = NAMES("3", "1"), .real_targets = true, .no_header = true}));
    assert_holds(batch.inputs, 2, 5);
    assert_holds(batch.targets, 3.5, 1, 6, 4);
    assert_holds(all_samples(w, table_of(w, "x,y\n0,1\n0,-1\n", NULL, (lehr_csv_options){0})).targets, 1, 0);
}

static void an_evaluation_set_has_the_training_set_s_columns_and_classes(void **state) {
    const workspace *w = *state;
    const lehr_dataset *train = table_of(w, "a,b,kind\n1,2,dog\n3,4,cat\n", NULL, (lehr_csv_options){0});
    const lehr_dataset *eval = table_of(w, "b,more,a,kind\n6,x,5,dog\n", train, (lehr_csv_options){0});
    const lehr_dataset *normalized =
        lehr_normalize(w->context, eval, (lehr_normalization){2, (double[]){1, 2}, (double[]){2, 8}});
    const lehr_batch batch = all_samples(w, normalized);
    assert_holds(prepared_inputs(w, normalized, batch), 2, 0.5);
    assert_holds(batch.targets, 1);
    assert_null(table_of(w, "a,b,kind\n1,2,Dog\n", train, (lehr_csv_options){0}));
    assert_pending(w->context, LEHR_ERROR_FILE, "t.csv:2: \"Dog\" is no class of");
}

static void what_is_wrong_or_unclear_is_named(void **state) {
    static const char *const cases[][2] = {
        {"a,y\n1,0\n,1\n", "t.csv:3: column a has \"\", which is no plain number"},
        {"a,y\n1,0\nnan,1\n", "column a has \"nan\""},
        {"a,y\n1e39,0\n", "column a has \"1e39\""},
        {"\"a\nb\",y\n1,0\n12%,1\n", "t.csv:4: column a?b has \"12%\""},
        {"a,y\n1,0\n2,NA\n", "t.csv:3: column y has \"NA\", which is no class"},
        {"a,y\n1,cat\n2,null\n", "t.csv:3: column y has \"null\", which is no class"},
        {"a,y\n1,0\n2,None\n", "column y has \"None\", which is no class"},
        {"a,y\n1,cat\n2,<NA>\n", "column y has \"<NA>\", which is no class"},
        {"a,y\n1,-\n2,0\n3,1\n", "t.csv:2: column y has \"-\", which is no class"},
        {"a,y\n1,dog\n2,cat\n3,Dog.\n", "has both \"Dog.\" and \"dog\"; spell them alike"},
        {"a,y\n1,\uff41b\n2,ab\n", "spell them alike"},
        {"a,y\n1,\u00c9t\u00e9\n2,e\u0301te\u0301\n", "spell them alike"},
        {"a,y\n1,1\n2,other\n3,1.0\n", "has both \"1\" and \"1.0\""},
        {"a,y\n1,0\n2,0.5\n", "such as mse"},
        {"a,y\n1,0\n2,\"1,000\"\n", "whose comma may mark thousands"},
        {"a,y\n1,cat\na,y\n2,dog\n", "t.csv:3: the header comes again"},
        {"a,b\n1.5,2,0\n2.5,1,1\n", "t.csv:1: the header has 2 names for 3 cells"},
        {"a,y,y\n1,0,0\n", "more than one column \"y\""},
        {"1,2,3,cat\n4,5,6,cat\n", "t.csv:1: this row holds numbers"},
        {"1,2,3\n4,5,6\n", "t.csv:1: this row holds numbers"},
        {"0.5,dog,\n1.5,cat,\n", "t.csv:1: this row holds numbers"},
        {"a,b,y\n1,2,0\n1,0\n1,2,0\n", "t.csv:3: this row has 2 cells, and most have 3"},
        {"a,y\n1,0\n\"2,1\n3,0\n", "t.csv:3: a quote is not closed"},
        {"5.1,3.5,rose\n4.9,3.0,iris\n", "t.csv:1: this row holds numbers"},
        {"a;y\n1,5;0\n1.000;1\n", "t.csv:3: with \"1.000\", the numbers have both points and commas"},
        {"a,y\n\"1,234\",0\n", "whose comma may mark thousands or a fraction"},
        {"a,y\n", "has no rows of data"},
        {"1 2 3\n4 5 6\n", "has no two columns"},
        {"", "has no two columns"},
    };
    const workspace *w = *state;
    for (int c = 0; c < LEHR_LENGTH(cases); c++) {
        assert_null(table_of(w, cases[c][0], NULL, (lehr_csv_options){0}));
        assert_pending(w->context, LEHR_ERROR_FILE, cases[c][1]);
    }
    assert_null(lehr_csv_dataset(w->context, scratch_write(w->files, "t.csv", "a,y\n1,b\0\n", 9), NULL, NULL));
    assert_pending(w->context, LEHR_ERROR_FILE, "t.csv:2: there is a zero byte");
    assert_null(table_of(w, "a,caf\xe9\n1,0\n", NULL, (lehr_csv_options){.targets = NAMES("café")}));
    assert_pending(w->context, LEHR_ERROR_FILE, "t.csv:1: the byte 0xE9 is not UTF-8");
    assert_null(table_of(w, "a,y,y\n1,0,0\n", NULL, (lehr_csv_options){.targets = NAMES("y")}));
    assert_pending(w->context, LEHR_ERROR_FILE, "more than one column \"y\"");
    const char *text = "a,b,y\n1,2,0\n";
    assert_null(table_of(w, text, NULL, (lehr_csv_options){.targets = NAMES("Y")}));
    assert_pending(w->context, LEHR_ERROR_FILE, "has no column \"Y\"; its columns are a, b, y");
    assert_null(table_of(w, text, NULL, (lehr_csv_options){.inputs = NAMES("a", "y")}));
    assert_pending(w->context, LEHR_ERROR_ARGUMENT, "both an input and a target");
    assert_null(table_of(w, text, NULL, (lehr_csv_options){.input_shape = LEHR_INTS(3)}));
    assert_pending(w->context, LEHR_ERROR_SHAPE, "2 columns of inputs, which do not make [3]");
}

static void a_table_can_be_told_its_columns_and_classes(void **state) {
    const workspace *w = *state;
    const lehr_dataset record = {.name = "the run",
                                 .classes = 3,
                                 .class_names = NAMES("null", "-1", "cat"),
                                 .input_names = NAMES("a", "id", "a"),
                                 .target_names = NAMES("y")};
    const lehr_dataset *data = table_of(w, "id,y,a,a,z\n1,-1.0,2,3,0\n4,null,5,6,0\n", &record, (lehr_csv_options){0});
    const lehr_batch batch = all_samples(w, data);
    assert_holds(batch.inputs, 2, 1, 3, 5, 4, 6);
    assert_holds(batch.targets, 1, 0);
    assert_true(data->classes == 3 && strcmp(data->target_names[0], "y") == 0 && !data->target_names[1]);
    assert_null(table_of(w, "a,y\n1,cat\n", &(lehr_dataset){.name = "the run", .classes = 2}, (lehr_csv_options){0}));
    assert_pending(w->context, LEHR_ERROR_FILE, "\"cat\" is no class of the run");
}

static void each_spelling_of_a_label_is_one_class(void **state) {
    const workspace *w = *state;
    const lehr_dataset *data = table_of(w, "a,y\n0,1.0\n0,-1.0\n0,-1\n0,+1\n0,1\n", NULL, (lehr_csv_options){0});
    assert_holds(all_samples(w, data).targets, 1, 0, 0, 1, 1);
    assert_true(data->classes == 2 && strcmp(data->class_names[0], "-1") == 0);
    data = table_of(w, "a,y\n0,e\u0301te\u0301\n0,\"5\"\"\"\n0,\u00e9t\u00e9\n", NULL, (lehr_csv_options){0});
    assert_holds(all_samples(w, data).targets, 1, 0, 1);
    assert_true(data->classes == 2 && strcmp(data->class_names[1], "\u00e9t\u00e9") == 0);
    data = table_of(w, "a,y\n0,90071992547409921\n0,90071992547409922\n", NULL, (lehr_csv_options){0});
    assert_holds(all_samples(w, data).targets, 0, 1);
}

static void labels_that_only_look_missing_or_alike_are_classes(void **state) {
    const workspace *w = *state;
    const char *text = "x,y\n0,a\n0,A\n0,none\n0,Na\n0,+\n0,-\n0,B.1.1.7\n0,B.1.17\n";
    assert_int_equal(table_of(w, text, NULL, (lehr_csv_options){0})->classes, 8);
    const lehr_csv_options options = {.classes = NAMES("None", "Co", "CO")};
    assert_holds(all_samples(w, table_of(w, "x,y\n0,CO\n0,None\n0,Co\n", NULL, options)).targets, 2, 0, 1);
    assert_null(table_of(w, "x,y\n0,co\n", NULL, options));
    assert_pending(w->context, LEHR_ERROR_FILE, "t.csv:2: \"co\" is no class of those that are listed");
}

static const char times[] = "time,flow,y\n1700000001,1,0\n1700000003,2,0\n1700000006,3,1\n";
static const lehr_normalization standardised = {2, (const double[]){1700000002, 1}, (const double[]){2, 4}};

static void large_numbers_are_scaled_before_they_are_rounded(void **state) {
    const workspace *w = *state;
    const lehr_dataset *table = table_of(w, times, NULL, (lehr_csv_options){0});
    const lehr_dataset *data = lehr_normalize(w->context, table, standardised);
    assert_holds(prepared_inputs(w, data, all_samples(w, data)), -0.5, 0, 0.5, 0.25, 2, 0.5);
    data = lehr_normalize(w->context, lehr_subset(w->context, table, 1, 1), standardised);
    assert_holds(prepared_inputs(w, data, all_samples(w, data)), 0.5, 0.25);
}

static void a_stored_run_s_table_is_read_as_it_was(void **state) {
    const workspace *w = *state;
    const char *path =
        scratch_write_text(w->files, "old.csv", "Unnamed: 0.1,Unnamed: 0,id,y\n1,2,3,null\n4,5,6,-1\n7,8,9,-1.0\n");
    const lehr_batch batch = all_samples(w, lehr_csv_dataset_0_1(w->context, path, NULL, NULL));
    assert_holds(batch.inputs, 1, 3, 4, 6, 7, 9);
    assert_holds(batch.targets, 2, 0, 1);
    path = scratch_write_text(w->files, "old.csv", "a,y\n1.5,dry,\n2.5,wet,\n3.5,dry,\n");
    assert_holds(all_samples(w, lehr_csv_dataset_0_1(w->context, path, NULL, NULL)).inputs, 2.5, 3.5);
    path = scratch_write_text(w->files, "old.csv", "A, title\na,b,1\n7,8,0\n");
    assert_holds(all_samples(w, lehr_csv_dataset_0_1(w->context, path, NULL, NULL)).inputs, 7, 8);
    path = scratch_write_text(w->files, "old.csv", times);
    const lehr_dataset *data =
        lehr_normalize(w->context, lehr_csv_dataset_0_1(w->context, path, NULL, NULL), standardised);
    assert_holds(prepared_inputs(w, data, all_samples(w, data)), 0, 0, 0, 0.25, 0, 0.5);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        workspace_test(each_way_to_save_it_gives_the_same_table),
        workspace_test(options_choose_the_columns),
        workspace_test(an_evaluation_set_has_the_training_set_s_columns_and_classes),
        workspace_test(what_is_wrong_or_unclear_is_named),
        workspace_test(a_table_can_be_told_its_columns_and_classes),
        workspace_test(each_spelling_of_a_label_is_one_class),
        workspace_test(labels_that_only_look_missing_or_alike_are_classes),
        workspace_test(large_numbers_are_scaled_before_they_are_rounded),
        workspace_test(a_stored_run_s_table_is_read_as_it_was),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
