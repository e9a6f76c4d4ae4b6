"""The benchmark's job for Temporal: `count` activities, each one GET.

usage: temporal.py ADDRESS                              runs a worker
       temporal.py ADDRESS URL STEPS IN_FLIGHT JOBS     prints the jobs that end in a second
"""

import asyncio
import sys
import time
import uuid
from datetime import timedelta

from temporalio import activity, workflow

with workflow.unsafe.imports_passed_through():
    import aiohttp
    from temporalio.client import Client
    from temporalio.worker import Worker

QUEUE = "steps"


class Steps:
    def __init__(self, session: aiohttp.ClientSession) -> None:
        self.session = session

    @activity.defn
    async def get(self, url: str) -> str:
        async with self.session.get(url) as response:
            return await response.text()


@workflow.defn
class Job:
    @workflow.run
    async def run(self, url: str, count: int) -> int:
        total, patience = 0, timedelta(seconds=30)
        for _ in range(count):
            total += len(await workflow.execute_activity("get", url, start_to_close_timeout=patience))
        return total


async def work(client: Client) -> None:
    async with aiohttp.ClientSession() as session:
        worker = Worker(client, task_queue=QUEUE, workflows=[Job], activities=[Steps(session).get])
        print("ready", flush=True)
        await worker.run()


async def load(client: Client, url: str, steps: int, in_flight: int, jobs: int) -> float:
    places = asyncio.Semaphore(in_flight)

    async def one() -> None:
        async with places:
            if not await client.execute_workflow(
                Job.run, args=[url, steps], id=uuid.uuid4().hex, task_queue=QUEUE
            ):
                raise RuntimeError("a job read nothing")

    started = time.perf_counter()
    await asyncio.gather(*(one() for _ in range(jobs)))
    return jobs / (time.perf_counter() - started)


async def main(address: str, *plan: str) -> None:
    client = await Client.connect(address)
    if plan:
        print(await load(client, plan[0], *map(int, plan[1:])))
    else:
        await work(client)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
