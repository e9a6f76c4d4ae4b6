#include "json.h"

#define SOME(literal) {true, TEXT(literal)}

// The bindings free what an export returns, and this metadata is static.
__attribute__((export_name("cabi_post_islet:agent/guest@0.1.0#metadata"))) void
__wasm_export_exports_islet_agent_guest_metadata_post_return(uint8_t *returned) {}

static text examples[] = {TEXT("[]")}, hosts[] = {TEXT("api.islet.invalid")}, tools[] = {TEXT("t_*")};

static exports_islet_agent_guest_env_var_t environment[] = {
    {.name = TEXT("TEAM"),
     .description = SOME("Who asks"),
     .required = true,
     .link_ref = {true, {TEXT("vault"), TEXT("team")}}},
    {.name = TEXT("REGION"), .default_value = SOME("eu")},
    {.name = TEXT("TICKET"), .validation = SOME("^[0-9]+$")},
};

static exports_islet_agent_guest_mcp_server_t servers[] = {
    {TEXT("notes"), TEXT("{\"transport\":{\"type\":\"stdio\",\"command\":\"notes-server\",\"args\":[\"--stdio\"]}}")},
};

void exports_islet_agent_guest_metadata(exports_islet_agent_guest_result_agent_metadata_string_t *result) {
  result->is_err = false;
  result->val.ok = (exports_islet_agent_guest_agent_metadata_t){
      .id = TEXT("conformance"),
      .version = TEXT("1.2.3"),
      .description = TEXT("Follows the steps in its prompt"),
      .display_name = SOME("Conformance ✓"),
      .summary = SOME("A guest under test"),
      .constraints = SOME("Does only as told"),
      .examples = {examples, 1},
      .input_schema = SOME("{\"type\":\"object\"}"),
      .output_schema = SOME("{\"type\":\"array\"}"),
      .use_workspace_skills = true,
      .llm = {true, {SOME("openai"), SOME("small"), {true, 0.5}, {true, 256}}},
      .environment = {environment, 3},
      .mcp = {servers, 1},
      .http_hosts = {hosts, 1},
      .tools = {tools, 1},
  };
}
