# What every project shares. `openapi.py` adds the paths of each model and view.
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
    numeric: {type: [number, boolean, "null"]}
    categorical: {type: [string, number, boolean, "null"]}
    list:
      description: Keys, pairs of a key and its weight, an object of keys and their weights, or text such as "a|b".
      anyOf:
        - type: array
          items:
            anyOf:
              - {$ref: "#/components/schemas/categorical"}
              - {type: array, prefixItems: [{type: string}, {type: number}], minItems: 2, maxItems: 2}
              - type: object
                properties: {key: {$ref: "#/components/schemas/categorical"}, weight: {type: number}, value: {type: number}}
                anyOf: [{required: [key, weight]}, {required: [key, value]}]
                maxProperties: 2
        - {type: object, additionalProperties: {$ref: "#/components/schemas/numeric"}}
        - {$ref: "#/components/schemas/categorical"}
    Answer:
      type: object
      required: [model, version, request_id]
      properties:
        model: {type: string}
        version: {type: integer}
        request_id: {type: string, description: Names this answer in feedback.}
        without_features: {type: array, items: {type: string}, description: Views that did not answer in time.}
    click:
      allOf: [{$ref: "#/components/schemas/Answer"}]
      required: [scores]
      properties:
        scores: {type: array, items: {type: number, minimum: 0, maximum: 1}}
    segments:
      allOf: [{$ref: "#/components/schemas/Answer"}]
      required: [segments]
      properties:
        segments:
          type: array
          description: For each row, best first.
          items:
            type: array
            items:
              type: object
              required: [name, score]
              properties: {name: {type: string}, score: {type: number, minimum: 0, maximum: 1}}
    Description:
      type: object
      required: [model, version, task, created_at, inputs, features, metrics]
      properties:
        model: {type: string}
        version: {type: integer}
        task: {enum: [click, segments]}
        created_at: {type: string, format: date-time}
        inputs:
          type: object
          additionalProperties:
            type: object
            properties: {kind: {enum: [numeric, categorical, list]}, required: {type: boolean}}
        features: {type: object, additionalProperties: {type: array, items: {type: string}}}
        metrics: {type: object, additionalProperties: {type: [number, "null"]}}
        segments: {type: array, items: {type: string}}
    Receipt:
      type: object
      required: [received, logged]
      properties:
        received: {type: integer}
        logged: {type: integer, description: Those that belong to the sample of requests in the prediction log.}
