import asyncio
import logging
import shutil

from code_interpreter.constants import MAX_REQUEST_BYTES, PORT, READY_FILE, RUN_FOLDER
from code_interpreter.contexts import Contexts
from code_interpreter.routes import make_application


async def serve() -> None:
    shutil.rmtree(RUN_FOLDER, ignore_errors=True)
    RUN_FOLDER.mkdir()
    contexts = Contexts()
    await contexts.start_defaults()
    make_application(contexts).listen(
        PORT, "127.0.0.1", max_body_size=MAX_REQUEST_BYTES, max_buffer_size=2 * MAX_REQUEST_BYTES
    )
    READY_FILE.touch()
    await asyncio.Future()


logging.basicConfig(format="%(asctime)s %(message)s")
asyncio.run(serve())
