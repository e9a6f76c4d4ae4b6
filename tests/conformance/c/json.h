// Just enough JSON for the guest. A value is a slice of valid, compact JSON text; an absent one is empty.
// Nothing is ever freed, since each run has a fresh instance.
#pragma once

#include "agent.h"

typedef agent_string_t text;

#define TEXT(literal) {(uint8_t *)(literal), sizeof(literal) - 1}

text text_of(const char *string);
bool same(text left, text right);

text member(text object, const char *key);
text item(text array, size_t index);
size_t length(text array);

// These read a member of `object`.
bool has(text object, const char *key);
bool is(text object, const char *key, const char *string);
bool flag(text object, const char *key, bool fallback);
text string(text object, const char *key);
double number(text object, const char *key);
agent_option_string_t maybe_string(text object, const char *key);
agent_option_u32_t maybe_count(text object, const char *key);
agent_list_u8_t hex_bytes(text object, const char *key);

text unquote(text value);

// Builds text from a template in which `'` is a double quote and each code takes an argument: %j text as it
// is, %s text as a JSON string, %x text as hex digits, %u uint32_t.
text format(const char *template, ...);

// Adds a value to the members of an array or object, after a comma if need be.
void push(text *members, text value);
