"""A FastAPI application whose operations say what they were given."""

import socket
import sys
from typing import Annotated, Any

import uvicorn
from fastapi import Cookie, FastAPI, Form, Header, HTTPException, Query, Response, UploadFile
from pydantic import BaseModel

app = FastAPI(generate_unique_id_function=lambda route: route.name)


class Category(BaseModel):
    name: str
    children: list["Category"] = []


@app.get("/items/{name}")
def find_item(
    name: str,
    colour: Annotated[list[str] | None, Query()] = None,
    limit: int | None = None,
    x_region: Annotated[str | None, Header()] = None,
    basket: Annotated[str | None, Cookie()] = None,
) -> dict[str, Any]:
    if name == "absent":
        raise HTTPException(404, "There is no such item")
    return {"name": name, "colour": colour, "limit": limit, "region": x_region, "basket": basket}


@app.post("/categories")
def add_category(category: Category) -> Category:
    return category


@app.post("/reviews")
def add_review(text: Annotated[str, Form()], stars: Annotated[int, Form()]) -> dict[str, Any]:
    return {"text": text, "stars": stars}


@app.post("/pictures")
async def mirror_picture(picture: UploadFile, caption: Annotated[str, Form()]) -> Response:
    return Response(await picture.read(), media_type=picture.content_type, headers={"Location": caption})


if __name__ == "__main__":
    listener = socket.create_server(("127.0.0.1", 0))
    print(f"listening on http://127.0.0.1:{listener.getsockname()[1]}", file=sys.stderr, flush=True)
    uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])
