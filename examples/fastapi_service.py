"""A service that answers an image with the picture of a layer. It needs no torch.

LAYERSCOPE_SERVER=127.0.0.1:50051 uvicorn --app-dir examples fastapi_service:app
curl --data-binary @digit.png 127.0.0.1:8000/lenet/features.1 --output layer.png
"""

from contextlib import asynccontextmanager

from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse

import layerscope as ls

STATUSES = {ls.NotFound: 404, ls.InvalidInput: 422, ls.ModelError: 422, ls.LimitExceeded: 413, ls.Timeout: 504}


@asynccontextmanager
async def lifespan(app: FastAPI):
    async with ls.aconnect() as scope:  # One connection serves every request.
        yield {"scope": scope}


app = FastAPI(lifespan=lifespan)


@app.post("/{model}/{layer:path}")
async def picture(model: str, layer: str, request: Request) -> Response:
    net = await request.state.scope.model(model)
    grids = await net.grids(await request.body(), layer, timeout=30)
    return Response(next(iter(grids.values())).data, media_type="image/png")


@app.exception_handler(ls.Error)
async def refusal(request: Request, error: ls.Error) -> Response:
    return JSONResponse({"detail": str(error)}, STATUSES.get(type(error), 503))
