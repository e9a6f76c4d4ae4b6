;; The smallest agent, with gaps in braces that tests/e2e/hostile_wat.py fills with what Rust cannot say.
(component
  (import "islet:agent/report@0.1.0" (instance $report (export "missing-env" (func (param "name" string)))))
  (import "wasi:clocks/monotonic-clock@0.2.0" (instance $clock
    (export "pollable" (type $pollable (sub resource)))
    (export "subscribe-duration" (func (param "when" u64) (result (own $pollable))))))
  (import "wasi:random/random@0.2.0" (instance $random
    (export "get-random-bytes" (func (param "len" u64) (result (list u8))))))
  (import "islet:agent/calls@0.1.0" (instance $calls
    (export "call" (type $call (sub resource)))
    (export "wait" (func (param "calls" (list (borrow $call))) (param "timeout-ms" (option u32)) (result (list u32))))))
  {component}

  (core module $heap
    (memory (export "memory") {pages})
    {heap}
    (global $next (mut i32) (i32.const 0x80000))
    (func (export "realloc") (param i32 i32 i32 i32) (result i32)
      (global.get $next)
      (global.set $next (i32.and (i32.add (global.get $next) (i32.add (local.get 3) (i32.const 7))) (i32.const -8)))))
  (core instance $heap (instantiate $heap))
  {instances}
  (alias core export $heap "memory" (core memory $memory))
  (alias core export $heap "realloc" (core func $realloc))

  (core func $missing-env (canon lower (func $report "missing-env") (memory $memory)))
  (core func $subscribe (canon lower (func $clock "subscribe-duration")))
  (core func $random (canon lower (func $random "get-random-bytes") (memory $memory) (realloc $realloc)))
  (core func $wait (canon lower (func $calls "wait") (memory $memory) (realloc $realloc)))

  (core module $main
    (import "heap" "memory" (memory 1))
    {imports}
    (import "heap" "realloc" (func $realloc (param i32 i32 i32 i32) (result i32)))
    (import "host" "missing-env" (func $missing-env (param i32 i32)))
    (import "host" "subscribe" (func $subscribe (param i64) (result i32)))
    (import "host" "random" (func $random (param i64 i32)))
    (import "host" "wait" (func $wait (param i32 i32 i32 i32 i32)))
    {module}
    ;; The metadata is at 0, and the result at 256.
    (data (i32.const 0) "{data}")
    (func $start {start})
    (start $start)
    (func (export "realloc") (param i32 i32 i32 i32) (result i32)
      {realloc}
      (call $realloc (local.get 0) (local.get 1) (local.get 2) (local.get 3)))
    (func (export "metadata") (result i32) {metadata} (i32.const 0))
    (func $execute (export "execute") (param i32) (result i32) {execute} (i32.const 256))
    (func (export "post-return") (param i32) {post_return}))
  (core instance $main (instantiate $main
    (with "heap" (instance $heap))
    {given}
    (with "host" (instance
      (export "missing-env" (func $missing-env))
      (export "subscribe" (func $subscribe))
      (export "random" (func $random))
      (export "wait" (func $wait))))))

  (type $result (variant (case "ok" {result_type}) (case "err" string)))
  (type $zone (record (field "timezone" string) (field "local-date" string) (field "local-time" string)
    (field "timezone-offset" string) (field "latitude" (option string)) (field "longitude" (option string))))
  (type $session (record (field "id" string) (field "workspace-id" string) (field "user-id" string)
    (field "datetime" string) (field "zone" (option $zone))))
  (type $skill (record (field "name" string) (field "description" string) (field "instructions" string)))
  (type $context (record (field "env" (list (tuple string string))) (field "config" string) (field "input" string)
    (field "session" (option $session)) (field "output-schema" (option string)) (field "skills" (list $skill))))
  (type $llm (record (field "provider" (option string)) (field "model" (option string))
    (field "temperature" (option f64)) (field "max-tokens" (option u32))))
  (type $link (record (field "provider" string) (field "key" string)))
  (type $variable (record (field "name" string) (field "description" (option string)) (field "required" bool)
    (field "default-value" (option string)) (field "validation" (option string)) (field "link-ref" (option $link))))
  (type $server (record (field "id" string) (field "config" string)))
  (type $metadata (record (field "id" {id_type}) (field "version" string) (field "description" string)
    (field "display-name" (option string)) (field "summary" (option string)) (field "constraints" (option string))
    (field "examples" (list string)) (field "input-schema" (option string)) (field "output-schema" (option string))
    (field "use-workspace-skills" bool) (field "llm" (option $llm)) (field "environment" (list $variable))
    (field "mcp" (list $server)) (field "http-hosts" (list string)) (field "tools" (list string))))

  (func $metadata (result (result $metadata (error string)))
    (canon lift (core func $main "metadata") (memory $memory)))
  (func $execute (param "prompt" string) (param "context" $context) (result $result)
    (canon lift (core func $main "execute") (memory $memory) (realloc (core func $main "realloc"))
      (post-return (core func $main "post-return"))))
  (instance $guest
    (export "agent-result" (type $result))
    (export "zone" (type $zone))
    (export "session" (type $session))
    (export "skill" (type $skill))
    (export "context" (type $context))
    (export "llm-defaults" (type $llm))
    (export "link-ref" (type $link))
    (export "env-var" (type $variable))
    (export "mcp-server" (type $server))
    (export "agent-metadata" (type $metadata))
    (export "metadata" (func $metadata))
    (export "{execute_name}" (func $execute)))
  (export "{world}" (instance $guest)))
