# What every project shares. `openapi.py` adds the paths of each model and view, a schema for each kind
# of input and each task, and the values of `kind` and `task`.
openapi: 3.1.0
info:
  title: adloom
  description: Scores, segments and online features. A body may hold 8 MiB, and 10,000 rows, keys or labels.
paths:
  /v1/models:
    get:
      operationId: list
      summary: Each model's champion, and the views
      responses:
        "200":
          description: The champions' versions by model.
          content:
            application/json:
              schema:
                type: object
                required: [models, views]
                properties:
                  models: {type: object, additionalProperties: {type: integer}}
                  views: {type: array, items: {type: string}}
        default: {$ref: "#/components/responses/Refusal"}
  /healthz:
    get:
      operationId: health
      summary: Whether the service lives
      security: []
      responses:
        "200": {description: It does., content: {application/json: {schema: {type: object}}}}
  /readyz:
    get:
      operationId: readiness
      summary: Whether a champion is loaded and warm, or in a project without models, a view
      security: []
      responses:
        "200": {description: One is., content: {application/json: {schema: {type: object}}}}
        default: {$ref: "#/components/responses/Refusal"}
  /metrics:
    get:
      operationId: metrics
      summary: Metrics of all replicas, for Prometheus
      responses:
        "200": {description: Prometheus's text format., content: {text/plain: {}}}
        default: {$ref: "#/components/responses/Refusal"}
components:
  securitySchemes:
    key: {type: http, scheme: bearer}
  responses:
    Refusal:
      description: >-
        401 or 403: no usable key. 404: no such model, version or view. 408: the request stalled. 413: too large.
        422: malformed, naming the row and the field. 503, with Retry-After: overloaded, or a store does not answer.
      content:
        application/json:
          schema: {type: object, required: [error], properties: {error: {type: string}}}
        text/plain: {}
  schemas:
    Answer:
      type: object
      required: [model, version, request_id]
      properties:
        model: {type: string}
        version: {type: integer}
        request_id: {type: string, description: Names this answer in feedback.}
        without_features: {type: array, items: {type: string}, description: Views that did not answer in time.}
    Description:
      type: object
      required: [model, version, task, created_at, inputs, features, metrics]
      properties:
        model: {type: string}
        version: {type: integer}
        task: {type: string}
        created_at: {type: string, format: date-time}
        inputs:
          type: object
          additionalProperties:
            type: object
            properties: {kind: {type: string}, required: {type: boolean}}
        features: {type: object, additionalProperties: {type: array, items: {type: string}}}
        metrics: {type: object, additionalProperties: {type: [number, "null"]}}
        segments: {type: array, items: {type: string}}
    Receipt:
      type: object
      required: [received, logged]
      properties:
        received: {type: integer}
        logged: {type: integer, description: Those that belong to the sample of requests in the prediction log.}
