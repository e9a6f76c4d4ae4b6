// The benchmark's job for Restate: `count` steps, each one GET whose body is journalled.

import http from "node:http";
import http2 from "node:http2";
import * as restate from "@restatedev/restate-sdk";

const agent = new http.Agent({ keepAlive: true });

function get(url) {
  return new Promise((resolve, reject) => {
    const read = (response) => {
      let body = "";
      response.on("data", (chunk) => {
        body += chunk;
      });
      response.on("end", () => resolve(body));
    };
    http.get(url, { agent }, read).on("error", reject);
  });
}

async function run(ctx, { count, url }) {
  let bytes = 0;
  for (let done = 0; done < count; done++) bytes += (await ctx.run(() => get(url))).length;
  return { bytes };
}

const services = [restate.service({ name: "steps", handlers: { run } })];
const server = http2.createServer(restate.createEndpointHandler({ services }));
server.listen(0, "127.0.0.1", () => console.log(server.address().port));
