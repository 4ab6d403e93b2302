from . import sdk


class Client(sdk.Client):
    aiohttp = True
