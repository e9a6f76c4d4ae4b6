// The steps that call a capability, each in two halves so that they can overlap.
#pragma once

#include "json.h"

typedef islet_agent_calls_own_call_t handle;

// A step's JSON value, and its error's message if it is one.
typedef struct {
  text value;
  agent_option_string_t error;
} outcome;

// Gives false if the step is not a call.
bool start_call(text step, handle *call);

outcome finish_call(text step, handle call);

text string_or_null(agent_option_string_t option);
