from onceward.server.api import Api

api = Api()
