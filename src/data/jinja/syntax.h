/* A template as a tree. */
#ifndef LEHR_DATA_JINJA_SYNTAX_H
#define LEHR_DATA_JINJA_SYNTAX_H

#include "data/jinja/values.h"

/* Each comment lists the node's children. */
typedef enum {
    LEHR_JINJA_LITERAL,
    LEHR_JINJA_VARIABLE,
    LEHR_JINJA_NEW_LIST,    /* its items */
    LEHR_JINJA_NEW_MAPPING, /* each key and its value */
    LEHR_JINJA_ITEM,        /* a container and a key */
    LEHR_JINJA_CALL,        /* the arguments of lehr_jinja_call */
    LEHR_JINJA_NOT,
    LEHR_JINJA_AND,
    LEHR_JINJA_OR,
    LEHR_JINJA_IF, /* a condition and two branches, which are expressions or blocks */
    LEHR_JINJA_BLOCK,
    LEHR_JINJA_PRINT,
    LEHR_JINJA_SET, /* a variable or an item, and its value */
    LEHR_JINJA_FOR, /* a variable or a list of them, what to go through, a condition, and the body */
    LEHR_JINJA_BREAK,
    LEHR_JINJA_CONTINUE,
} lehr_jinja_syntax;

struct lehr_jinja_node {
    lehr_jinja_syntax kind;
    int line;
    const char *name;    /* of a variable, or of what is called */
    const char *keyword; /* of an argument that has one; else NULL */
    lehr_jinja_value literal;
    LEHR_LIST(lehr_jinja_node *) in;
};

#endif
