"""An agent behind HTTP. From this folder: uvicorn --factory server:make_app"""

import contextlib

from fastapi import FastAPI
from fastapi.responses import JSONResponse
from gymnasium.spaces import Box, Discrete
from pydantic import BaseModel

import dqn


class Visit(BaseModel):
    customer: str
    features: list[float]


class Outcome(BaseModel):
    customer: str
    profit: float
    left: bool = False


def make_app(run_dir="runs/service", **settings):
    agent = dqn.Agent(Box(0, 5, (3,)), Discrete(3), run_dir=run_dir, **settings)

    @contextlib.asynccontextmanager
    async def lifespan(app):
        with agent:
            yield

    app = FastAPI(lifespan=lifespan)

    @app.post("/act")
    def act(visit: Visit):
        return {"offer": agent.act(visit.features, episode=visit.customer)}

    @app.post("/observe")
    def observe(outcome: Outcome):
        agent.observe(outcome.profit, episode=outcome.customer, terminated=outcome.left)

    @app.exception_handler(dqn.UserError)
    def refuse(request, error):
        return JSONResponse({"refused": str(error)}, status_code=409)

    return app
