#include "calls.h"

#include <stdlib.h>

// Gives `list` room for `count` entries.
#define ALLOCATE(list, count) ((list).len = (count), (list).ptr = calloc((list).len + 1, sizeof *(list).ptr))

// In the order of the WIT's cases.
static const char *const KINDS[] = {"denied",   "over-budget", "timed-out",       "invalid-request", "unsupported",
                                    "upstream", "interrupted", "outcome-unknown", "other"};
static const char *const ROLES[] = {"system", "user", "assistant", "tool"};
static const char *const CHOICES[] = {"auto", "forbidden", "required"};
static const char *const REASONS[] = {"stop", "length", "content-filter", "tool-calls", "error", "other"};

static uint8_t position(text object, const char *key, const char *const names[], uint8_t count) {
  uint8_t index = 0;
  while (index < count && !is(object, key, names[index])) index++;
  return index;
}

text string_or_null(agent_option_string_t option) {
  return option.is_some ? format("%s", option.val) : text_of("null");
}

static text count_or_null(bool is_some, uint32_t count) { return is_some ? format("%u", count) : text_of("null"); }

static outcome succeeded(text value) { return (outcome){.value = value}; }

static outcome failed_as(const char *kind, text message, agent_option_u16_t status) {
  text code = count_or_null(status.is_some, status.val);
  return (outcome){format("{'kind':%s,'message':%s,'status':%j}", text_of(kind), message, code), {true, message}};
}

static outcome failed(islet_agent_types_call_error_t error) {
  if (error.tag == ISLET_AGENT_TYPES_CALL_ERROR_UPSTREAM) {
    return failed_as(KINDS[error.tag], error.val.upstream.message, error.val.upstream.status);
  }
  // Every other case holds just a string.
  return failed_as(KINDS[error.tag], error.val.other, (agent_option_u16_t){0});
}

static islet_agent_llm_message_t message_of(text turn) {
  text image = member(turn, "image"), calls = member(turn, "tool_calls"), results = member(turn, "tool_results");
  islet_agent_llm_message_t message = {.role = position(turn, "role", ROLES, 4),
                                       .signature = maybe_string(turn, "signature")};
  ALLOCATE(message.parts, has(turn, "text") + has(turn, "image") + length(calls) + length(results));
  islet_agent_llm_part_t *part = message.parts.ptr;
  if (has(turn, "text")) *part++ = (islet_agent_llm_part_t){ISLET_AGENT_LLM_PART_TEXT, {string(turn, "text")}};
  if (image.len) {
    part->tag = ISLET_AGENT_LLM_PART_IMAGE;
    part++->val.image = (islet_agent_llm_image_t){string(image, "media_type"), hex_bytes(image, "hex")};
  }
  for (size_t index = 0; index < length(calls); index++, part++) {
    text it = item(calls, index);
    part->tag = ISLET_AGENT_LLM_PART_TOOL_CALL;
    part->val.tool_call = (islet_agent_llm_tool_call_t){string(it, "id"), string(it, "name"), member(it, "arguments")};
  }
  for (size_t index = 0; index < length(results); index++, part++) {
    text it = item(results, index);
    part->tag = ISLET_AGENT_LLM_PART_TOOL_RESULT;
    part->val.tool_result = (islet_agent_llm_tool_result_t){string(it, "call_id"), string(it, "name"),
                                                            string(it, "content"), flag(it, "is_error", false)};
  }
  return message;
}

static handle start_llm(text step) {
  islet_agent_llm_request_t request = {
      .model = maybe_string(step, "model"),
      .max_tokens = maybe_count(step, "max_tokens"),
      .temperature = {has(step, "temperature"), number(step, "temperature")},
      .output_schema = {has(step, "output_schema"), member(step, "output_schema")},
      .provider_options = {has(step, "provider_options"), member(step, "provider_options")},
      .streaming = flag(step, "streaming", false),
      .timeout_ms = maybe_count(step, "timeout_ms"),
  };
  if (has(step, "tool_choice")) {
    request.tool_choice.tag = position(step, "tool_choice", CHOICES, ISLET_AGENT_LLM_TOOL_CHOICE_NAMED);
    request.tool_choice.val.named = string(step, "tool_choice");
  }
  text turns = has(step, "messages") ? member(step, "messages")
                                     : format("[{'role':'user','text':%j}]", member(step, "text"));
  ALLOCATE(request.messages, length(turns));
  for (size_t index = 0; index < request.messages.len; index++) {
    request.messages.ptr[index] = message_of(item(turns, index));
  }
  ALLOCATE(request.tools, length(member(step, "tools")));
  for (size_t index = 0; index < request.tools.len; index++) {
    text it = item(member(step, "tools"), index);
    request.tools.ptr[index] =
        (islet_agent_types_tool_definition_t){string(it, "name"), string(it, "description"), member(it, "input_schema")};
  }
  return islet_agent_llm_start(&request);
}

static outcome finish_llm(text step, handle call) {
  islet_agent_llm_result_response_call_error_t result;
  islet_agent_llm_finish(call, &result);
  if (result.is_err) return failed(result.val.err);
  islet_agent_llm_response_t response = result.val.ok;
  if (response.object.is_some) return succeeded(response.object.val);

  text said = {0}, calls = {0};
  for (size_t index = 0; index < response.message.parts.len; index++) {
    islet_agent_llm_part_t part = response.message.parts.ptr[index];
    islet_agent_llm_tool_call_t asked = part.val.tool_call;
    if (part.tag == ISLET_AGENT_LLM_PART_TEXT) said = format("%j%j", said, part.val.text);
    if (part.tag == ISLET_AGENT_LLM_PART_TOOL_CALL) {
      push(&calls, format("{'id':%s,'name':%s,'arguments':%j}", asked.id, asked.name, asked.arguments));
    }
  }
  if (!is(step, "read", "all")) return succeeded(format("%s", said));
  agent_option_u32_t in = response.usage.prompt_tokens, out = response.usage.completion_tokens;
  text usage = format("{'prompt_tokens':%j,'completion_tokens':%j}", count_or_null(in.is_some, in.val),
                      count_or_null(out.is_some, out.val));
  return succeeded(format("{'text':%s,'tool_calls':[%j],'signature':%j,'model':%s,'usage':%j,'finish_reason':%s}",
                          said, calls, string_or_null(response.message.signature), response.model, usage,
                          text_of(REASONS[response.finish_reason])));
}

static agent_list_tuple2_string_string_t pairs_of(text array) {
  agent_list_tuple2_string_string_t pairs;
  ALLOCATE(pairs, length(array));
  for (size_t index = 0; index < pairs.len; index++) {
    text pair = item(array, index);
    pairs.ptr[index] = (agent_tuple2_string_string_t){unquote(item(pair, 0)), unquote(item(pair, 1))};
  }
  return pairs;
}

static handle start_http(text step) {
  text body = string(step, "body");
  return islet_agent_http_start(&(islet_agent_http_request_t){
      .method = has(step, "method") ? string(step, "method") : text_of("GET"),
      .url = string(step, "url"),
      .query = pairs_of(member(step, "query")),
      .headers = pairs_of(member(step, "headers")),
      .body = {has(step, "body") || has(step, "hex"),
               has(step, "hex") ? hex_bytes(step, "hex") : (agent_list_u8_t){body.ptr, body.len}},
      .timeout_ms = maybe_count(step, "timeout_ms"),
      .retries = maybe_count(step, "retries"),
      .follow_redirects = flag(step, "follow_redirects", true),
  });
}

static outcome finish_http(text step, handle call) {
  islet_agent_http_result_response_call_error_t result;
  islet_agent_http_finish(call, &result);
  if (result.is_err) return failed(result.val.err);
  islet_agent_http_response_t response = result.val.ok;
  text body = {response.body.ptr, response.body.len}, values = {0};
  if (is(step, "read", "all")) {
    return succeeded(format("{'status':%u,'url':%s,'text':%s}", (uint32_t)response.status, response.url, body));
  }
  if (!is(step, "read", "header")) return succeeded(format(is(step, "read", "hex") ? "'%x'" : "%s", body));
  for (size_t index = 0; index < response.headers.len; index++) {
    agent_tuple2_string_string_t header = response.headers.ptr[index];
    if (same(header.f0, string(step, "name"))) values = format(values.len ? "%j, %j" : "%j%j", values, header.f1);
  }
  return succeeded(format("%s", values));
}

static handle start_tool(text step) {
  text arguments = has(step, "data") ? member(step, "data") : text_of("{}");
  return islet_agent_tools_start(
      &(islet_agent_tools_request_t){string(step, "name"), arguments, maybe_count(step, "timeout_ms")});
}

static outcome finish_tool(text step, handle call) {
  islet_agent_tools_result_reply_call_error_t result;
  islet_agent_tools_finish(call, &result);
  if (result.is_err) return failed(result.val.err);
  islet_agent_tools_reply_t reply = result.val.ok;
  if (!has(step, "read")) return succeeded(reply.raw);
  if (reply.is_error) return failed_as("tool", reply.text, (agent_option_u16_t){0});
  if (is(step, "read", "text")) return succeeded(format("%s", reply.text));
  return succeeded(reply.value.is_some ? reply.value.val : text_of("null"));
}

static outcome finish_list(handle call) {
  islet_agent_tools_result_list_tool_definition_call_error_t result;
  islet_agent_tools_finish_list(call, &result);
  if (result.is_err) return failed(result.val.err);
  text tools = {0};
  for (size_t index = 0; index < result.val.ok.len; index++) {
    islet_agent_types_tool_definition_t it = result.val.ok.ptr[index];
    push(&tools, format("{'name':%s,'description':%s,'input_schema':%j}", it.name, it.description, it.input_schema));
  }
  return succeeded(format("[%j]", tools));
}

bool start_call(text step, handle *call) {
  if (is(step, "op", "llm")) *call = start_llm(step);
  else if (is(step, "op", "http")) *call = start_http(step);
  else if (is(step, "op", "tool")) *call = start_tool(step);
  else if (is(step, "op", "tools")) *call = islet_agent_tools_start_list();
  else return false;
  return true;
}

outcome finish_call(text step, handle call) {
  if (is(step, "op", "llm")) return finish_llm(step, call);
  if (is(step, "op", "http")) return finish_http(step, call);
  return is(step, "op", "tool") ? finish_tool(step, call) : finish_list(call);
}
