#include "json.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

text text_of(const char *string) { return (text){(uint8_t *)string, strlen(string)}; }

bool same(text left, text right) { return left.len == right.len && !memcmp(left.ptr, right.ptr, left.len); }

// The value or key that starts at `start`.
static text value_at(uint8_t *start) {
  uint8_t *at = start;
  for (int depth = 0; depth > 0 || !strchr(",:]}", *at); at++) {
    depth += (*at == '[' || *at == '{') - (*at == ']' || *at == '}');
    if (*at == '"') {
      for (at++; *at != '"'; at++) at += *at == '\\';
    }
  }
  return (text){start, at - start};
}

// An object counts as its keys and values in turn.
text item(text array, size_t index) {
  for (size_t offset = 1; offset + 1 < array.len; index--) {
    text value = value_at(array.ptr + offset);
    if (index == 0) return value;
    offset += value.len + 1;
  }
  return (text){0};
}

size_t length(text array) {
  size_t count = 0;
  for (size_t offset = 1; offset + 1 < array.len; count++) offset += value_at(array.ptr + offset).len + 1;
  return count;
}

text member(text object, const char *key) {
  text name;
  for (size_t index = 0; (name = item(object, index)).len; index += 2) {
    if (same((text){name.ptr + 1, name.len - 2}, text_of(key))) return item(object, index + 1);
  }
  return name;
}

static uint8_t hex_byte(const uint8_t *digits) { return strtol((char[]){digits[0], digits[1], 0}, NULL, 16); }

// The runner escapes only quotes, backslashes and control characters.
text unquote(text value) {
  static const char letters[] = "bfnrt", controls[] = "\b\f\n\r\t";
  text plain = {malloc(value.len + 1), 0};
  for (size_t at = 1; at + 1 < value.len; at++) {
    uint8_t byte = value.ptr[at];
    if (byte == '\\' && value.ptr[at + 1] == 'u') {
      byte = hex_byte(value.ptr + at + 4);
      at += 5;
    } else if (byte == '\\') {
      const char *letter = strchr(letters, value.ptr[++at]);
      byte = letter ? controls[letter - letters] : value.ptr[at];
    }
    plain.ptr[plain.len++] = byte;
  }
  plain.ptr[plain.len] = 0;
  return plain;
}

bool has(text object, const char *key) { return member(object, key).len > 0; }

text string(text object, const char *key) { return unquote(member(object, key)); }

bool is(text object, const char *key, const char *wanted) { return same(string(object, key), text_of(wanted)); }

bool flag(text object, const char *key, bool fallback) {
  return has(object, key) ? same(member(object, key), text_of("true")) : fallback;
}

double number(text object, const char *key) {
  return has(object, key) ? strtod((char *)member(object, key).ptr, NULL) : 0;
}

agent_option_string_t maybe_string(text object, const char *key) {
  return (agent_option_string_t){has(object, key), string(object, key)};
}

agent_option_u32_t maybe_count(text object, const char *key) {
  return (agent_option_u32_t){has(object, key), number(object, key)};
}

agent_list_u8_t hex_bytes(text object, const char *key) {
  text digits = string(object, key);
  for (size_t at = 0; at < digits.len / 2; at++) digits.ptr[at] = hex_byte(digits.ptr + 2 * at);
  return (agent_list_u8_t){digits.ptr, digits.len / 2};
}

static void write_quoted(FILE *out, text plain) {
  fputc('"', out);
  for (size_t at = 0; at < plain.len; at++) {
    uint8_t byte = plain.ptr[at];
    if (byte < ' ' || byte == '"' || byte == '\\') fprintf(out, "\\u%04x", byte);
    else fputc(byte, out);
  }
  fputc('"', out);
}

text format(const char *template, ...) {
  char *buffer;
  size_t size;
  FILE *out = open_memstream(&buffer, &size);
  va_list arguments;
  va_start(arguments, template);
  for (const char *at = template; *at; at++) {
    if (*at != '%') {
      fputc(*at == '\'' ? '"' : *at, out);
    } else if (*++at == 'u') {
      fprintf(out, "%u", va_arg(arguments, uint32_t));
    } else {
      text argument = va_arg(arguments, text);
      if (*at == 'j') fwrite(argument.ptr, 1, argument.len, out);
      if (*at == 's') write_quoted(out, argument);
      for (size_t index = 0; *at == 'x' && index < argument.len; index++) fprintf(out, "%02x", argument.ptr[index]);
    }
  }
  va_end(arguments);
  fclose(out);
  return (text){(uint8_t *)buffer, size};
}

void push(text *members, text value) {
  size_t start = members->len + (members->len > 0);
  members->ptr = realloc(members->ptr, start + value.len);
  if (start > 0) members->ptr[start - 1] = ',';
  memcpy(members->ptr + start, value.ptr, value.len);
  members->len = start + value.len;
}
