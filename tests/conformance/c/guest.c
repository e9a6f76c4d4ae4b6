// The C conformance guest, on nothing but the generated bindings. docs/conformance.md says what each step does.

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "calls.h"

static text prompt;
static exports_islet_agent_guest_context_t *context;
// Once this is set, no further step starts and the run fails.
static agent_option_string_t failure;

static uint64_t milliseconds(clockid_t clock) {
  struct timespec now;
  clock_gettime(clock, &now);
  return now.tv_sec * 1000ull + now.tv_nsec / 1000000;
}

static text optional_member(const char *key, agent_option_string_t option) {
  return option.is_some ? format(",%s:%s", text_of(key), option.val) : (text){0};
}

static text session_json(exports_islet_agent_guest_session_t session) {
  text zone = {0};
  if (session.zone.is_some) {
    exports_islet_agent_guest_zone_t it = session.zone.val;
    zone = format(",'zone':{'timezone':%s,'local_date':%s,'local_time':%s,'timezone_offset':%s%j%j}", it.timezone,
                  it.local_date, it.local_time, it.timezone_offset, optional_member("latitude", it.latitude),
                  optional_member("longitude", it.longitude));
  }
  return format("{'id':%s,'workspace_id':%s,'user_id':%s,'datetime':%s%j}", session.id, session.workspace_id,
                session.user_id, session.datetime, zone);
}

static text read_context(text step) {
  text members = {0};
  if (is(step, "read", "env")) {
    for (size_t index = 0; index < context->env.len; index++) {
      push(&members, format("%s:%s", context->env.ptr[index].f0, context->env.ptr[index].f1));
    }
    return format("{%j}", members);
  }
  if (is(step, "read", "skills")) {
    for (size_t index = 0; index < context->skills.len; index++) {
      exports_islet_agent_guest_skill_t it = context->skills.ptr[index];
      push(&members, format("{'name':%s,'description':%s,'instructions':%s}", it.name, it.description, it.instructions));
    }
    return format("[%j]", members);
  }
  if (is(step, "read", "config")) return context->config;
  if (is(step, "read", "input")) return context->input;
  if (is(step, "read", "session") && context->session.is_some) return session_json(context->session.val);
  if (is(step, "read", "output_schema") && context->output_schema.is_some) return context->output_schema.val;
  return text_of("null");
}

static text read_variable(text name) {
  for (size_t index = 0; index < context->env.len; index++) {
    if (same(context->env.ptr[index].f0, name)) return format("%s", context->env.ptr[index].f1);
  }
  islet_agent_report_missing_env(&name);
  return text_of("null");
}

static text printed(double value) {
  char digits[32];
  snprintf(digits, sizeof digits, "%.17g", value);
  return format("%j", text_of(digits));
}

static text repeated(text part, size_t count) {
  text whole = {malloc(part.len * count), part.len * count};
  while (count--) memcpy(whole.ptr + count * part.len, part.ptr, part.len);
  return format("%s", whole);
}

static void recurse(void) {
  void (*volatile again)(void) = recurse;
  again();
  again();
}

// The steps that wait for nothing.
static text compute(text step) {
  static uint32_t count;
  text said = string(step, "text"), name = string(step, "name"), data = member(step, "data");
  if (is(step, "op", "lacks")) {
    return format("['artifacts','decoding','input-helpers','numbers','timeouts','tool-loop','typed-input']");
  }
  if (is(step, "op", "prompt")) return format("%s", prompt);
  if (is(step, "op", "context")) return read_context(step);
  if (is(step, "op", "env")) return read_variable(name);
  if (is(step, "op", "float")) return printed(strtod((char *)said.ptr, NULL));
  if (is(step, "op", "repeat")) return repeated(said, number(step, "count"));
  if (is(step, "op", "count")) return format("%u", ++count);
  if (is(step, "op", "clock")) return printed(milliseconds(CLOCK_REALTIME));
  if (is(step, "op", "random")) {
    uint8_t bytes[16];
    getentropy(bytes, sizeof bytes);
    return format("'%x'", (text){bytes, sizeof bytes});
  }

  agent_option_string_t tool = maybe_string(step, "tool");
  if (is(step, "op", "progress")) islet_agent_stream_progress(&said, &tool);
  else if (is(step, "op", "intent")) islet_agent_stream_intent(&said);
  else if (is(step, "op", "emit")) islet_agent_stream_emit(&name, &data);
  else if (is(step, "op", "print")) puts((char *)said.ptr), fflush(stdout);
  else if (is(step, "op", "panic")) islet_agent_report_panic(&said);
  else if (is(step, "op", "recurse")) recurse();
  else if (is(step, "op", "throw")) failure = (agent_option_string_t){true, said};
  else failure = (agent_option_string_t){true, format("unknown step %j", step)};
  return text_of("null");
}

// A list of steps on its way. Between turns it is done, or waits for a call or for the clock.
typedef struct {
  text rest, step, values;
  enum { RUNNING, CALLING, SLEEPING, DONE } state;
  handle call;
  uint32_t pieces_taken;
  uint64_t wake_at;
} branch;

static text run_branches(text lists, bool first_wins);

static void complete(branch *it, text value) {
  push(&it->values, value);
  it->state = RUNNING;
}

// Runs steps until one has to wait. `all` and `race` block, since cases have them only at the top level.
static void advance(branch *it) {
  while (it->state == RUNNING) {
    text step = it->step = item(it->rest, 0);
    if (!step.len || failure.is_some || is(step, "op", "ok") || is(step, "op", "err")) {
      it->state = DONE;
      return;
    }
    // The comma stands in for the bracket.
    it->rest = (text){step.ptr + step.len, it->rest.len - step.len - 1};
    if (start_call(step, &it->call)) {
      it->state = CALLING;
      it->pieces_taken = 0;
    } else if (is(step, "op", "sleep")) {
      it->state = SLEEPING;
      it->wake_at = milliseconds(CLOCK_MONOTONIC) + (uint64_t)number(step, "ms");
    } else if (has(step, "branches")) {
      complete(it, run_branches(member(step, "branches"), is(step, "op", "race")));
    } else {
      complete(it, compute(step));
    }
  }
}

// Takes the piece or the outcome that the branch's call has ready.
static void receive(branch *it) {
  agent_option_string_t piece = {0};
  if (flag(it->step, "streaming", false)) islet_agent_llm_next(islet_agent_calls_borrow_call(it->call), &piece);
  if (piece.is_some) {
    islet_agent_stream_progress(&piece.val, &(agent_option_string_t){0});
    if (++it->pieces_taken == number(it->step, "take")) {
      islet_agent_calls_call_drop_own(it->call);
      complete(it, text_of("null"));
    }
    return;
  }
  outcome finished = finish_call(it->step, it->call);
  if (finished.error.is_some && flag(it->step, "raise", false)) failure = finished.error;
  complete(it, finished.value);
}

// Blocks until some branch can go on.
static void wait_for_any(branch *branches, size_t count) {
  islet_agent_calls_borrow_call_t calls[count];
  branch *owners[count];
  size_t waiting = 0;
  agent_option_u32_t timeout = {0};
  for (branch *it = branches; it < branches + count; it++) {
    if (it->state == CALLING) {
      calls[waiting] = islet_agent_calls_borrow_call(it->call);
      owners[waiting++] = it;
    } else if (it->state == SLEEPING) {
      uint64_t now = milliseconds(CLOCK_MONOTONIC);
      if (it->wake_at <= now) return complete(it, text_of("null"));
      if (!timeout.is_some || it->wake_at - now < timeout.val) timeout = (agent_option_u32_t){true, it->wake_at - now};
    }
  }
  agent_list_u32_t ready;
  islet_agent_calls_wait(&(islet_agent_calls_list_borrow_call_t){calls, waiting}, &timeout, &ready);
  for (size_t index = 0; index < ready.len; index++) receive(owners[ready.ptr[index]]);
}

// Overlaps lists of steps, and gives the values of all of them or of the first to end.
static text run_branches(text lists, bool first_wins) {
  size_t count = length(lists);
  branch *branches = calloc(count, sizeof *branches), *end = branches + count, *winner = NULL;
  for (size_t index = 0; index < count; index++) branches[index].rest = item(lists, index);
  for (;;) {
    size_t done = 0;
    for (branch *it = branches; it < end; it++) {
      advance(it);
      done += it->state == DONE;
      if (first_wins && !winner && it->state == DONE) winner = it;
    }
    if (done == count || winner || failure.is_some) break;
    wait_for_any(branches, count);
  }
  text values = {0};
  for (branch *it = branches; it < end; it++) {
    if (it->state == CALLING) islet_agent_calls_call_drop_own(it->call);
    if (!first_wins || it == winner) push(&values, format("[%j]", it->values));
  }
  return first_wins ? values : format("[%j]", values);
}

static void set_extras(text step) {
  text artifacts = member(step, "artifactRefs"), outlines = member(step, "outlineRefs");
  islet_agent_report_extras_t extras = {
      maybe_string(step, "reasoning"),
      {calloc(length(artifacts), sizeof *extras.artifact_refs.ptr), length(artifacts)},
      {calloc(length(outlines), sizeof *extras.outline_refs.ptr), length(outlines)},
  };
  for (size_t index = 0; index < extras.artifact_refs.len; index++) {
    text it = item(artifacts, index);
    extras.artifact_refs.ptr[index] =
        (islet_agent_report_artifact_ref_t){string(it, "id"), string(it, "type"), string(it, "summary")};
  }
  for (size_t index = 0; index < extras.outline_refs.len; index++) {
    text it = item(outlines, index);
    extras.outline_refs.ptr[index] = (islet_agent_report_outline_ref_t){
        string(it, "service"),          string(it, "title"),               maybe_string(it, "content"),
        maybe_string(it, "artifactId"), maybe_string(it, "artifactLabel"), maybe_string(it, "type")};
  }
  islet_agent_report_set_extras(&extras);
}

void exports_islet_agent_guest_execute(text *given, exports_islet_agent_guest_context_t *given_context,
                                       exports_islet_agent_guest_agent_result_t *result) {
  uint8_t *newline = memchr(given->ptr, '\n', given->len);
  text steps = {given->ptr, newline - given->ptr};
  prompt = (text){newline + 1, given->len - steps.len - 1};
  context = given_context;

  text data = run_branches(format("[%j]", steps), true), last = item(steps, length(steps) - 1);
  if (is(last, "op", "ok") || is(last, "op", "err")) {
    set_extras(last);
    data = member(last, "data");
    if (!failure.is_some) failure = maybe_string(last, "text");
  }
  result->tag = failure.is_some ? EXPORTS_ISLET_AGENT_GUEST_AGENT_RESULT_ERR : EXPORTS_ISLET_AGENT_GUEST_AGENT_RESULT_OK;
  // A copy, since the bindings free it.
  result->val.ok = format("%j", failure.is_some ? failure.val : data);
}
