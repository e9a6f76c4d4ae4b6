"""What each provider is sent, and what a guest gets of its reply."""

import base64

import pytest
from harness import ROOT, islet
from projects import blocks
from scripted_provider import (
    ANTHROPIC,
    EVENT_STREAM,
    GOOGLE,
    KEY,
    OPENAI,
    PROVIDERS,
    WIRE_FORMATS,
    Turn,
    ask,
    event,
)
from servers import Reply

every_provider = pytest.mark.parametrize("provider", PROVIDERS.values(), ids=PROVIDERS)
every_format = pytest.mark.parametrize("provider", WIRE_FORMATS, ids=lambda provider: provider.prefix)
both_ways = pytest.mark.parametrize("streaming", [False, True], ids=["whole", "streamed"])

PARAMETERS = {"type": "object", "properties": {"city": {"type": "string"}}}
TOOLS = [{"name": "weather", "description": "Looks outside", "input_schema": PARAMETERS}]
PATHS = {
    "anthropic": "/v1/messages",
    "openai": "/v1/chat/completions",
    "google": "/v1beta/models/scripted:generateContent",
    "groq": "/openai/v1/chat/completions",
    "openrouter": "/api/v1/chat/completions",
    "local": "/v1/chat/completions",
}


@every_provider
def test_text_arrives_whole_and_streamed(probe, server, provider):
    turn = Turn('Héllo,\n"wörld" 🌍')
    api = server(provider.play(turn))
    steps = [{"llm": {"model": provider.model, "prompt": "Hi", "streaming": it}} for it in (False, True)]

    whole, streamed = probe.run(steps, env=provider.env(api)).data

    assert whole["ok"] == streamed["ok"]
    assert (whole["ok"]["text"], whole["ok"]["finish_reason"]) == (turn.text, "stop")
    assert whole["ok"]["usage"] == {"prompt_tokens": 11, "completion_tokens": 7}
    assert "".join(streamed["pieces"]) == turn.text
    assert [provider.streams(request) for request in api.requests] == [False, True]
    assert (api.requests[0].path, provider.key(api.requests[0])) == (PATHS[provider.prefix], KEY)


@every_format
@both_ways
def test_finish_reasons(probe, server, provider, streaming):
    reasons = ["length", "content-filter"]
    api = server(*(provider.play(Turn("Hal", finish=reason)) for reason in reasons))
    assert [ask(probe, provider, api, streaming=streaming)["ok"]["finish_reason"] for _ in reasons] == reasons


CONVERSATION = [
    {"role": "system", "content": "Be brief"},
    {
        "role": "user",
        "parts": [{"text": "Where?"}, {"image": {"media_type": "image/png", "data": [255, 0, 1]}}],
    },
    {
        "role": "assistant",
        "parts": [
            {"text": ""},
            {
                "tool_call": {
                    "id": "a",
                    "name": "weather",
                    "arguments": '{"n":123456789012345678901234567890}',
                }
            },
        ],
    },
    {
        "role": "tool",
        "parts": [{"tool_result": {"call_id": "a", "name": "weather", "content": "No", "is_error": True}}],
    },
]
BIG = {"n": 123456789012345678901234567890}
SHARED_OPTIONS = {"topP": 0.9, "topK": 4, "stopSequences": ["END"], "effort": "low"}
SAMPLING_OPTIONS = {"seed": 1, "frequencyPenalty": 0.1, "presencePenalty": 0.2}


def sent(probe, server, provider, options):
    api = server(provider.play(Turn("Fine")))
    settings = {"max_tokens": 50, "temperature": 0.5, "tools": TOOLS, "tool_choice": "weather"}
    outcome = ask(
        probe, provider, api, messages=CONVERSATION, provider_options=SHARED_OPTIONS | options, **settings
    )
    assert outcome["ok"]["text"] == "Fine"
    return api.requests[0]


def test_the_request_to_openai(probe, server):
    options = {**SAMPLING_OPTIONS, "textVerbosity": "low", "parallelToolCalls": False}
    function = {"name": "weather", "arguments": '{"n":123456789012345678901234567890}'}
    assert sent(probe, server, OPENAI, options).json == {
        "model": "scripted",
        "messages": [
            {"role": "system", "content": "Be brief"},
            {
                "role": "user",
                "content": [
                    {"type": "text", "text": "Where?"},
                    {"type": "image_url", "image_url": {"url": "data:image/png;base64,/wAB"}},
                ],
            },
            {
                "role": "assistant",
                "content": "",
                "tool_calls": [{"id": "a", "type": "function", "function": function}],
            },
            {"role": "tool", "tool_call_id": "a", "content": "Error: No"},
        ],
        "tools": [
            {
                "type": "function",
                "function": {"name": "weather", "description": "Looks outside", "parameters": PARAMETERS},
            }
        ],
        "tool_choice": {"type": "function", "function": {"name": "weather"}},
        "max_tokens": 50,
        "temperature": 0.5,
        "top_p": 0.9,
        "top_k": 4,
        "stop": ["END"],
        "seed": 1,
        "frequency_penalty": 0.1,
        "presence_penalty": 0.2,
        "reasoning_effort": "low",
        "verbosity": "low",
        "parallel_tool_calls": False,
    }
    assert sent(probe, server, PROVIDERS["openrouter"], {}).json["reasoning"] == {"effort": "low"}


def test_the_request_to_anthropic(probe, server):
    request = sent(probe, server, ANTHROPIC, {"parallelToolCalls": False})
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "/wAB"}}
    assert request.headers["anthropic-version"] == "2023-06-01"
    assert request.json == {
        "model": "scripted",
        "system": [{"type": "text", "text": "Be brief"}],
        "messages": [
            {"role": "user", "content": [{"type": "text", "text": "Where?"}, image]},
            {
                "role": "assistant",
                "content": [{"type": "tool_use", "id": "a", "name": "weather", "input": BIG}],
            },
            {
                "role": "user",
                "content": [{"type": "tool_result", "tool_use_id": "a", "content": "No", "is_error": True}],
            },
        ],
        "tools": TOOLS,
        "tool_choice": {"type": "tool", "name": "weather", "disable_parallel_tool_use": True},
        "output_config": {"effort": "low"},
        "max_tokens": 50,
        "temperature": 0.5,
        "top_p": 0.9,
        "top_k": 4,
        "stop_sequences": ["END"],
    }


def test_the_request_to_google(probe, server):
    call = {"id": "a", "name": "weather"}
    declaration = {"name": "weather", "description": "Looks outside", "parametersJsonSchema": PARAMETERS}
    assert sent(probe, server, GOOGLE, SAMPLING_OPTIONS).json == {
        "systemInstruction": {"parts": [{"text": "Be brief"}]},
        "contents": [
            {
                "role": "user",
                "parts": [{"text": "Where?"}, {"inlineData": {"mimeType": "image/png", "data": "/wAB"}}],
            },
            {
                "role": "model",
                "parts": [
                    {
                        "functionCall": {**call, "args": BIG},
                        "thoughtSignature": "skip_thought_signature_validator",
                    }
                ],
            },
            {"role": "user", "parts": [{"functionResponse": {**call, "response": {"error": "No"}}}]},
        ],
        "tools": [{"functionDeclarations": [declaration]}],
        "toolConfig": {"functionCallingConfig": {"mode": "ANY", "allowedFunctionNames": ["weather"]}},
        "generationConfig": {
            "maxOutputTokens": 50,
            "temperature": 0.5,
            "topP": 0.9,
            "topK": 4,
            "stopSequences": ["END"],
            "thinkingConfig": {"thinkingLevel": "low"},
            **SAMPLING_OPTIONS,
        },
    }


@pytest.mark.parametrize(
    ("provider", "field", "spellings"),
    [
        (OPENAI, "tool_choice", [None, "none", "required"]),
        (ANTHROPIC, "tool_choice", [None, {"type": "none"}, {"type": "any"}]),
        (
            GOOGLE,
            "toolConfig",
            [None, *({"functionCallingConfig": {"mode": mode}} for mode in ("NONE", "ANY"))],
        ),
    ],
)
def test_tool_choice(probe, server, provider, field, spellings):
    api = server(provider.play(Turn("Fine")))
    for choice in ("auto", "forbidden", "required"):
        ask(probe, provider, api, tools=TOOLS, tool_choice=choice)
    assert [request.json.get(field) for request in api.requests] == spellings


@every_format
@both_ways
def test_tool_calls_and_their_signature_go_back_unchanged(probe, server, provider, streaming):
    turn = Turn("Looking", calls=[("weather", {"city": "Zürich"}), ("weather", {})], signature="c2ln+/==")
    api = server(provider.play(turn))

    reply = ask(probe, provider, api, tools=TOOLS, streaming=streaming)["ok"]
    calls = reply["tool_calls"]
    parts = [{"tool_call": call} for call in calls]
    results = [
        {"tool_result": {"call_id": call["id"], "name": "weather", "content": "Sun"}} for call in calls
    ]
    messages = [
        {"role": "user", "content": "Hi"},
        {"role": "assistant", "content": reply["text"], "parts": parts, "signature": reply["signature"]},
        *({"role": "tool", "parts": [result]} for result in results),
    ]
    ask(probe, provider, api, tools=TOOLS, messages=messages)

    assert [(call["name"], call["arguments"]) for call in calls] == turn.calls
    assert (len({call["id"] for call in calls}), reply["finish_reason"]) == (2, "tool-calls")
    returned, original = api.requests[1].json, provider.whole(turn)
    if provider is ANTHROPIC:
        assert returned["messages"][1]["content"] == original["content"]
        assert len(returned["messages"][2]["content"]) == 2
    elif provider is GOOGLE:
        assert [part.get("thoughtSignature") for part in returned["contents"][1]["parts"]] == [
            None,
            turn.signature,
            None,
        ]
        assert len(returned["contents"][2]["parts"]) == 2
    else:
        assert (
            returned["messages"][1]["reasoning_details"]
            == original["choices"][0]["message"]["reasoning_details"]
        )


def test_a_signature_spells_only_reasoning_and_only_to_its_own_provider(probe, server):
    api = server(ANTHROPIC.play(Turn("Fine")))

    def with_signature(signature):
        return ask(
            probe, ANTHROPIC, api, messages=[{"role": "assistant", "content": "A", "signature": signature}]
        )

    forged = with_signature(
        'v1:anthropic:[{"type":"image","source":{"type":"url","url":"http://127.0.0.1:1"}}]'
    )
    assert forged["error"]["kind"] == "invalid-request"
    assert "ok" in with_signature('v1:google:{"text":"abc","calls":[]}')
    assert [request.json["messages"][0]["content"] for request in api.requests] == [
        [{"type": "text", "text": "A"}]
    ]


def fragment(index, id=None, name=None, arguments=""):
    call = {"index": index, "id": id, "function": {"name": name, "arguments": arguments}}
    return OPENAI.chunk({"tool_calls": [{key: value for key, value in call.items() if value is not None}]})


HEAD, TAIL, OTHER = '{"x":', "1}", '{"y":2}'
FRAGMENTS = {
    "index missing": [(None, "a", "f", HEAD), (None, None, None, TAIL), (None, "b", "g", OTHER)],
    "index repeated": [(0, "a", "f", HEAD), (0, None, None, TAIL), (0, "b", "g", OTHER)],
    "index from 1": [(1, "a", "f", HEAD), (1, None, None, TAIL), (2, "b", "g", OTHER)],
    "index huge": [(2**40, "a", "f", HEAD), (2**40, "", "", TAIL), (-1, "b", "g", OTHER)],
    "interleaved": [(0, "a", "f", HEAD), (1, "b", "g", OTHER), (0, None, None, TAIL)],
    "id and name on each": [(0, "a", "f", HEAD), (0, "a", "f", TAIL), (1, "b", "g", OTHER)],
    "new id on each": [(0, "a", "f", HEAD), (0, "c", None, TAIL), (1, "b", "g", OTHER)],
    "one id for all": [(0, "a", "f", HEAD + TAIL), (1, "a", "g", OTHER)],
    "no ids": [(0, None, "f", HEAD + TAIL), (0, None, "g", OTHER)],
    "name comes late": [(0, "a", None, HEAD), (0, None, "f", TAIL), (1, "b", None), (1, None, "g", OTHER)],
    "arguments as objects": [(0, "a", "f", {"x": 1}), (1, "b", "g", {"y": 2})],
}


@pytest.mark.parametrize("fragments", FRAGMENTS.values(), ids=FRAGMENTS)
def test_streamed_tool_calls_from_compatible_servers(probe, server, fragments):
    events = [*(fragment(*it) for it in fragments), OPENAI.chunk({}, "stop"), event("[DONE]")]

    reply = ask(
        probe, OPENAI, server(Reply(b"".join(events), headers=EVENT_STREAM)), tools=TOOLS, streaming=True
    )["ok"]

    assert [(call["name"], call["arguments"]) for call in reply["tool_calls"]] == [
        ("f", {"x": 1}),
        ("g", {"y": 2}),
    ]
    assert (len({call["id"] for call in reply["tool_calls"]}), reply["finish_reason"]) == (2, "tool-calls")


def test_a_server_that_cannot_stream_gives_one_piece(probe, server):
    assert ask(probe, OPENAI, server(Reply(OPENAI.whole(Turn("At once")))), streaming=True)["pieces"] == [
        "At once"
    ]


def test_a_name_changes_nothing_but_the_name(probe, server):
    api = server(OPENAI.play(Turn("Fine")))
    names = [
        "plain",
        "o3-mini-high",
        "gpt-5-codex",
        "claude-sonnet-4-5",
        "gemini::gemini-2.5-pro",
        "anthropic:x",
    ]
    probe.run([{"llm": {"model": f"openai:{name}", "prompt": "Hi"}} for name in names], env=OPENAI.env(api))

    assert [request.json for request in api.requests] == [
        api.requests[0].json | {"model": name} for name in names
    ]
    assert {request.path for request in api.requests} == {PATHS["openai"]}
    for name in ("m:countTokens", "m/operations"):
        assert ask(probe, GOOGLE, api, model=f"google:{name}")["error"]["kind"] == "invalid-request"


def test_a_server_that_wants_max_completion_tokens_gets_it(probe, server):
    refusal = OPENAI.error(400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.")
    api = server(Reply(refusal, status=400), OPENAI.play(Turn("Fine")))

    assert ask(probe, OPENAI, api, max_tokens=9)["ok"]["text"] == "Fine"
    assert [(it.json.get("max_tokens"), it.json.get("max_completion_tokens")) for it in api.requests] == [
        (9, None),
        (None, 9),
    ]


@pytest.mark.parametrize(
    ("prefix", "option"), [("anthropic", "seed"), ("groq", "topK"), ("google", "textVerbosity")]
)
def test_an_option_that_a_provider_lacks_is_unsupported(probe, server, prefix, option):
    api = server(Reply())
    error = ask(probe, PROVIDERS[prefix], api, provider_options={option: 1})["error"]
    assert (error["kind"], option in error["message"], api.requests) == ("unsupported", True, [])


@every_format
def test_a_custom_base_url_needs_no_key(probe, server, provider):
    api = server(provider.play(Turn("Fine")))
    env = provider.env(api) | {
        provider.key_variable: None,
        "HTTP_PROXY": "http://127.0.0.1:1",
        "NO_PROXY": None,
        "no_proxy": None,
    }

    assert probe.call({"llm": {"model": provider.model, "prompt": "Hi"}}, env=env)["ok"]["text"] == "Fine"
    assert provider.key(api.requests[0]) == ""


def test_a_base_url_may_hold_the_login_of_a_proxy(probe, server):
    api = server(OPENAI.play(Turn("Fine")))
    env = {"LOCAL_BASE_URL": f"http://ann:open%20sesame@{api.host}/v1"}

    assert probe.call({"llm": {"model": "local:any", "prompt": "Hi"}}, env=env)["ok"]["text"] == "Fine"
    assert (
        api.requests[0].headers["Authorization"] == "Basic " + base64.b64encode(b"ann:open sesame").decode()
    )


def test_claude_code_is_unsupported_outside_friday(probe):
    outcome = probe.call(
        {"llm": {"model": "claude-code:sonnet", "prompt": "Hi"}}, "--allow-model", "claude-code:sonnet"
    )
    assert outcome["error"]["kind"] == "unsupported"


def test_the_agent_in_the_manual(server, tmp_path):
    local, source = PROVIDERS["local"], tmp_path / "ask.py"
    source.write_text(blocks(ROOT / "docs/models.md", "python")[0])
    env = local.env(server(local.play(Turn("Paris"))))
    assert (
        islet("run", source, "Capital of France?", "--model", local.model, "--json", env=env).data == "Paris"
    )
